"""What the notebooks' exercises check their answers with."""

from __future__ import annotations

from collections.abc import Callable

from relay_explorer.errors import ExplorerError


def check(is_right: Callable[[], object], hint: str) -> None:
    """Prints the verdict. An answer that is missing or makes no sense is only not right yet."""
    try:
        right = bool(is_right())
    except (ExplorerError, LookupError, TypeError, ValueError, AttributeError):
        right = False
    print("✓ Right." if right else f"✗ Not yet. {hint}")
