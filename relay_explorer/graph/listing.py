"""What the dialect's printer makes of a graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Names:
    """By id: each node's name in today's `print(module)`, and each meta constant's number."""

    printed: Mapping[str, str]
    meta: Mapping[str, int]


@dataclass(frozen=True)
class Listing:
    """The module's text, and by id the line (from 0) that defines each node."""

    text: str
    lines: Mapping[str, int]
