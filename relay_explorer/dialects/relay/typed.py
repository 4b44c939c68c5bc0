"""Knowing when type inference has nothing to do.

TVM infers the whole module's types after every pass, and SimplifyExpr after each of its two dozen
patterns, changed or not. That is two thirds of the time that the passes take.
"""

from __future__ import annotations

from collections import deque
from typing import Any

from relay_explorer.dialects.relay.exprs import relay_functions
from relay_explorer.dialects.relay.handles import address


class TypedFunctions:
    """The functions that inference gave lately. They are held, so that no address is used again."""

    def __init__(self) -> None:
        self._recent: deque[dict[int, Any]] = deque(maxlen=4)

    def add(self, module: Any) -> None:
        self._recent.append({address(f): f for f in relay_functions(module).values()})

    def covers(self, module: Any) -> bool:
        wanted = {address(function) for function in relay_functions(module).values()}
        return any(wanted <= typed.keys() for typed in self._recent)
