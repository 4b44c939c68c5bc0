"""The elements of a diagram before layout: cards, the rows in them and the boxes around them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from relay_explorer.graph.types import TensorType, TupleType, Type

HEADER, ROW, PILL = 24, 16, 22
MAX_ROWS = 10
STEP = "step:"
"""A selection is either a node id, or this prefix and a step index."""
_IF_WIDTH = 168  # keeps the labels "then" and "else" apart


class Row(NamedTuple):
    """A line in a card. Clicking it selects `node`, if it has one."""

    node: str
    operand: str
    name: str
    detail: str = ""
    placeholder: bool = False


@dataclass(slots=True)
class Card:
    """A node of the diagram. A click selects `pick`. `reads` has (source card id, operand label).

    `members` are the graph nodes that it represents without drawing them. `flag` is "error",
    "placeholder", "opaque", or the build's status for an op that got no kernel.
    """

    id: str
    pick: str
    form: Literal["card", "pill", "stub", "folded"]
    family: str
    title: str
    tag: str = ""
    shape: str = ""
    layer: str = ""
    box: str = ""
    flag: str = ""
    rows: list[Row] = field(default_factory=list)
    reads: list[tuple[str, str]] = field(default_factory=list)
    members: list[str] = field(default_factory=list)

    def size(self) -> tuple[int, int]:
        """Widths are rounded up, so that cards with similar text share a cached layout."""
        width = text_width(self.title) * 12.8 + 26
        if self.tag:
            width += 8 + max(len(self.tag), 5) * 6
        if self.family == "control" and self.title == "if":
            width = max(width, _IF_WIDTH)
        if self.form in ("pill", "stub"):
            return _round_up(width), PILL
        for row in self.rows:
            width = max(width, (text_width(row.name) + text_width(row.detail)) * 10.5 + 44)
        body = ROW * len(self.rows) + 6 if self.rows else 0
        return max(_round_up(width), 120), HEADER + body


@dataclass(slots=True)
class Box:
    """`tone` is the backend's colour index. `members` are nodes it represents, such as a call."""

    id: str
    pick: str
    kind: Literal["kernel", "layer", "function", "partition", "composite"]
    title: str
    parent: str = ""
    tone: int = 0
    members: list[str] = field(default_factory=list)


@dataclass
class Diagram:
    """`cards` are in topological order, except where folding has created a cycle."""

    cards: dict[str, Card] = field(default_factory=dict)
    boxes: dict[str, Box] = field(default_factory=dict)
    fill_in: Callable[[Iterable[Card]], None] = lambda cards: None
    """Completes those of the cards that are only drafts, which lack their text and rows."""

    def ancestors(self, box_id: str) -> list[str]:
        """Returns the box and its enclosing boxes, innermost first."""
        chain = []
        while box_id:
            chain.append(box_id)
            box_id = self.boxes[box_id].parent
        return chain


def _round_up(width: float) -> int:
    return math.ceil(width / 12) * 12


@lru_cache(maxsize=1 << 14)
def text_width(text: str) -> float:
    """Estimates the width in ems of Arial, since there is no browser to measure it."""
    return sum(
        0.3 if c in "ijltfr.,:;[]() " else 0.9 if c in "mwMW%@…" else 0.7 if c.isupper()
        else 0.57 if c < "\u2e80" else 1.0
        for c in text
    )  # fmt: skip


def clipped(text: str, length: int = 30) -> str:
    """Shortens to one line by dropping the middle, since names differ most at their ends."""
    if len(text) > length:
        head = (length - 1) // 2
        text = f"{text[:head]}…{text[head + 1 - length :]}"
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


@lru_cache(maxsize=1 << 12)
def shape_label(type_: Type | None) -> str:
    if isinstance(type_, TensorType) and len(type_.shape) == 1:
        return f"({type_.shape[0]},)"  # a bare number would look like an operand index
    if isinstance(type_, TensorType):
        return "×".join(map(str, type_.shape)) or "scalar"
    return f"tuple of {len(type_.fields)}" if isinstance(type_, TupleType) else ""
