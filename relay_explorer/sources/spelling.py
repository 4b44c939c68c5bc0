"""Names that TVM ignores in silence, and that look like slips."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def slips(given: Iterable[object], known: Iterable[str], what: str) -> list[str]:
    """A message for each name that is not known, but is nearly one that is."""
    names = list(known)
    plain = {name.lower(): name for name in names}
    messages = []
    for name in map(str, given):
        word = name.lower().removeprefix("%")
        if name not in names and (close := difflib.get_close_matches(word, plain, 1, 0.9)):
            messages.append(f"The {what} {name!r} is ignored. Did you mean {plain[close[0]]!r}?")
    return messages
