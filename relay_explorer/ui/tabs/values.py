"""The selected node's value, and where values moved with the last edit."""

from __future__ import annotations

import re

import pandas as pd

from relay_explorer.graph.nodes import MAIN, Node
from relay_explorer.ui import blocks
from relay_explorer.ui.blocks import Blocks, counted
from relay_explorer.ui.context import Context
from relay_explorer.ui.table import Table
from relay_explorer.ui.tabs import Tab
from relay_explorer.ui.tabs.constants import npy_bytes
from relay_explorer.ui.tensor import TensorView

_COMPARING = "Comparing values"


class ValuesTab(Tab):
    title, order, stays = "Values", 40, True

    def __init__(self) -> None:
        self._tensor = TensorView()
        self._table = Table("Movement", rows=10)
        self._field = 0
        self._compared: tuple[object, object, pd.DataFrame] | None = None

    def render(self, ctx: Context) -> Blocks:
        node = _subject(ctx)
        if node is None:
            hint = blocks.text("Select a node to see its value.", tone="muted")
            return [hint, *self._movement(ctx, listed=True)]
        try:
            value = self._value(ctx, node)
        except Exception as error:
            value = [blocks.error(error)]
        return [*value, *self._movement(ctx, listed=False)]

    def _value(self, ctx: Context, node: Node) -> Blocks:
        found = ctx.later(
            ("value", node.id),
            lambda: ctx.ex.probe(node.id),
            ctx.graph,
            ctx.ex.options,
            label=f"Computing {node.id}",
        )
        if found is None:
            return [blocks.waiting(f"Computing {node.id}…")]
        tensors = found.value if isinstance(found.value, list) else [found.value]
        if not tensors:
            return [blocks.text("This value holds no tensor.", tone="muted")]
        field = self._field if self._field < len(tensors) else 0
        fields = {str(i): f"{i}: {t.shape} {t.dtype.name}" for i, t in enumerate(tensors)}
        words = found.note + "".join(f" ({caveat})" for caveat in found.caveats)
        words = words if node is ctx.node else f"{node.id}. {words}"
        file = re.sub(r"\W+", "_", node.id).strip("_") + ".npy"
        return [
            blocks.note(words, "warning" if found.origin == "separate" else "info"),
            blocks.choice("Field", fields, str(field), self._choose) if len(fields) > 1 else None,
            *self._tensor.render(f"{node.id} {field}", tensors[field]),
            blocks.row(blocks.download("Download .npy", file, lambda: npy_bytes(tensors[field]))),
        ]

    def _choose(self, field: str) -> None:
        self._field = int(field)

    def _movement(self, ctx: Context, *, listed: bool) -> Blocks:
        graph, options = ctx.graph, ctx.ex.options

        def compare() -> None:
            self._compared = graph, options, ctx.ex.movement()
            ctx.select("", self.title)

        edited = ctx.ex.can_undo
        heading = blocks.heading("Since the last edit" if edited else "NaN and Inf")
        if _COMPARING in ctx.running:
            return [heading, blocks.waiting("Computing every value…")]
        known = self._compared
        if known is None or known[0] is not graph or known[1] is not options:
            label = "Show what moved" if edited else "Find the first NaN or Inf"
            hint = "Computes every node's value, colours the graph, and flags the first NaN or Inf"
            start = blocks.button(label, lambda: ctx.start(_COMPARING, compare), hint=hint)
            return [heading, blocks.row(start)]
        table = known[2]
        moved, broken = table[table.moved > 0], table[table.nan + table.inf > 0]
        about: dict[str, object] = {}
        if table.moved.notna().any():
            about["moved"] = f"{len(moved):,} of {counted(len(table), 'value')}"
        if len(moved):
            about["first to move"] = blocks.links(moved.index[:1])
        about["first NaN or Inf"] = blocks.links(broken.index[:1]) if len(broken) else "none"
        note = blocks.note(table.attrs["note"], "warning") if table.attrs["note"] else None
        rows = self._table.render(table, pick=str) if listed else None
        return [heading, note, blocks.facts(about), rows]


def _subject(ctx: Context) -> Node | None:
    """For the output, its value; for a step, that of its last op."""
    node = ctx.node
    if node is not None:
        return ctx.graph.tail(node.result) if node.id == MAIN else node
    ops = ctx.plan.steps[ctx.step].nodes if ctx.plan and ctx.step is not None else ()
    return ctx.graph.nodes[ops[-1]] if ops else None
