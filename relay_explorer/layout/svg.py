"""The whole graph as one standalone SVG. `ui/static/draw.js` draws the same in the widget."""

from __future__ import annotations

import re
from html import escape

from relay_explorer.graph.nodes import Graph
from relay_explorer.graph.plan import Plan
from relay_explorer.layout.cards import HEADER, ROW, Box, Card, text_width
from relay_explorer.layout.families import COLOURS
from relay_explorer.layout.geometry import BOX_HEADER, Geometry
from relay_explorer.layout.scene import Scene, View
from relay_explorer.layout.segments import ENTRY, Segment

_MARGIN = 24
# Slide and drawing programs know neither CSS variables nor color-mix, so these are attributes.
_INK, _SOFT, _WIRE = "#1c2128", "#5d6570", "#8f959e"
_FILLS = COLOURS | {"io": "#dfe1e4", "plumbing": "#ebecee", "stub": "#f7f7f8"}
_HUES = {"kernel": "#5b83b8", "layer": "#8a8f99", "function": "#8a8f99", "composite": "#9a7bc4"}
_TONES = ("#e69f00", "#00a67d", "#d670ab", "#3fb0ea")


def to_svg(
    graph: Graph,
    plan: Plan | None = None,
    view: View | None = None,
    *,
    max_cards: int | None = None,
) -> str:
    """With `max_cards`, only about that many from the top, and a line that says so."""
    scene = Scene(graph, plan, view)
    parts: list[str] = []
    rects: dict[str, list[int]] = {}
    top = left = right = tail = drawn = 0
    for segment in scene.segments:
        if max_cards is not None and drawn >= max_cards:
            rest = sum(len(s.cards) for s in scene.segments) - drawn
            parts.append(_text(0, top + 24, f"… and {rest:,} more nodes", _SOFT, anchor="middle"))
            top += 30
            break
        geometry = scene.cache.get(segment.outline)
        parts.append(f'<g transform="translate(0 {top})">{_segment(segment, geometry, tail)}</g>')
        for box, (x0, y0, x1, y1) in zip(segment.boxes, geometry.boxes, strict=True):
            old = rects.get(box, [x0, y0 + top, x1, 0])
            rects[box] = [min(old[0], x0), old[1], max(old[2], x1), y1 + top]
        tail = geometry.height - geometry.cards[-1][1] - segment.outline.cards[-1][1]
        left, right = min(left, geometry.left), max(right, geometry.right)
        top, drawn = top + geometry.height, drawn + len(segment.cards)
    boxes = [_box(scene.diagram.boxes[box], *rect) for box, rect in rects.items()]
    x, width, height = left - _MARGIN, right - left + 2 * _MARGIN + 60, top + _MARGIN
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="{x} 0 {width} {height}" font-family="Arial, Helvetica, sans-serif">',
        f'<rect x="{x}" width="{width}" height="{height}" fill="#fff"/>',
        *(frame for frame, _ in boxes), *parts, *(caption for _, caption in boxes),
        "</svg>",
    ])  # fmt: skip


def _escaped(text: str) -> str:
    """XML has no way to write most control characters."""
    return escape(re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", " ", text))


def _text(
    x: float, y: float, text: str, fill: str, size: float = 10.5, anchor: str = "start",
    weight: int = 400,
) -> str:  # fmt: skip
    style = f'fill="{fill}" font-size="{size}" text-anchor="{anchor}" font-weight="{weight}"'
    return f'<text x="{x}" y="{y}" {style}>{_escaped(text)}</text>' if text else ""


def _cap(x: float, y: float, width: float, height: float) -> str:
    """A path around a header: only its top corners are round."""
    return f"M{x} {y + height}V{y + 6}q0-6 6-6h{width - 12}q6 0 6 6V{y + height}z"


def _segment(segment: Segment, geometry: Geometry, tail: int) -> str:
    parts = []
    edges = zip(segment.outline.edges, geometry.edges, segment.labels, strict=True)
    for (source, _), (x, y, path, end_x, end_y), label in edges:
        start = f"M{x} {-tail if source == ENTRY else y}"
        parts.append(f'<path d="{start}{path}" fill="none" stroke="{_WIRE}" stroke-width="1.2"/>')
        parts.append(f'<path d="M{end_x} {end_y}l-3.2-6h6.4z" fill="{_WIRE}"/>')
        parts.append(_text(end_x + 5, end_y - 6, label, _SOFT, 9.5))
    cards = zip(segment.cards, segment.outline.cards, geometry.cards, strict=True)
    for card, (width, height, _), (x, y, below) in cards:
        parts.append(_text(x + width / 2 + 6, below, card.shape, _SOFT, 9.5))
        node = f'data-node="{_escaped(card.pick)}"'
        parts.append(f'<g {node} transform="translate({x} {y})">{_card(card, width, height)}</g>')
    return "".join(parts)


def _card(card: Card, width: int, height: int) -> str:
    fill = _FILLS[card.family]
    ink = "#fff" if card.family in COLOURS else _INK
    radius = height / 2 if card.form in ("pill", "stub") else 6
    stroke = {"error": "#d3302a", "placeholder": "#d98a00", "": fill}.get(card.flag, fill)
    body = f'fill="{"#fff" if card.rows else fill}" stroke="{stroke}"'
    parts = [f'<rect width="{width}" height="{height}" rx="{radius}" {body}/>']
    if card.rows:
        parts.append(f'<path d="{_cap(0, 0, width, HEADER)}" fill="{fill}"/>')
    base = min(height, HEADER) / 2 + 4
    parts.append(_text(10, base, card.title, ink, 12, weight=600))
    parts.append(_text(width - 10, base, card.tag, ink, 10, "end"))
    parts.append(_text(0, -2, card.flag, _SOFT, 9.5))
    for number, row in enumerate(card.rows):
        y = HEADER + 15 + number * ROW
        colour = "#b87400" if row.placeholder else _INK if row.node else _SOFT
        parts.append(_text(10, y, row.operand, _SOFT))
        parts.append(_text(16 + 6 * len(row.operand) if row.operand else 10, y, row.name, colour))
        parts.append(_text(width - 10, y, row.detail, _SOFT, anchor="end"))
    return "".join(parts)


def _box(box: Box, left: int, top: int, right: int, bottom: int) -> tuple[str, str]:
    """Its frame, which lies under the edges, and its caption, which lies over them."""
    hue, width = _HUES.get(box.kind, _TONES[box.tone % len(_TONES)]), right - left
    title = box.title[:200]
    while text_width(title) * 10.8 > width - 16:
        title = title[:-2] + "…"
    cap = _cap(left, top, width, BOX_HEADER)
    return (
        f'<rect x="{left}" y="{top}" width="{width}" height="{bottom - top}" rx="6" fill="{hue}" '
        f'fill-opacity="0.08" stroke="{hue}" stroke-opacity="0.55"/>',
        f'<path d="{cap}" fill="#fff"/><path d="{cap}" fill="{hue}" fill-opacity="0.24"/>'
        + _text(left + 8, top + 14, title, _INK, 10, weight=600),
    )
