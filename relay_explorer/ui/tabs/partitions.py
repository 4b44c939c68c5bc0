"""What is offloaded, how it compares with the host, and the op at fault."""

from __future__ import annotations

import io
import re
import zipfile
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from relay_explorer.errors import ExplorerError
from relay_explorer.graph import partitions
from relay_explorer.graph.nodes import Node
from relay_explorer.ui import blocks
from relay_explorer.ui.blocks import Block, Blocks, counted
from relay_explorer.ui.context import Context
from relay_explorer.ui.table import Table
from relay_explorer.ui.tabs import Tab

if TYPE_CHECKING:
    from relay_explorer.debug.finding import Finding

COMPARING, BISECTING = "Comparing", "Bisecting"
_VERDICTS = {
    "mismatch": "Wrong values",
    "build-error": "The build fails",
    "crash": "A crash",
    "timeout": "A hang",
}
_SETTINGS = {"rtol": "rtol", "atol": "atol", "timeout": "Hang after (s)"}
_CHECKS: dict[str, Any] = {
    "any failure": None,
    "a NaN or Inf, or a failure to run": lambda found, host: (
        np.isfinite(found) >= np.isfinite(host)
    ),
    "only a failure to build or run": lambda found, host: True,
}


class PartitionsTab(Tab):
    title, order = "Partitions", 25

    def __init__(self) -> None:
        self._table = Table("Partitions", rows=6)
        self._settings: dict[str, float] = {}
        self._check = next(iter(_CHECKS))
        self._adjusting = False
        self._saved: tuple[Finding, str] | None = None

    def applies(self, ctx: Context) -> bool:
        return ctx.live and bool(ctx.graph.partitions)

    def claims(self, ctx: Context) -> bool:
        return ctx.node is not None and "Compiler" in ctx.node.attrs

    def buttons(self, ctx: Context) -> Blocks:
        node = ctx.node
        partition = partitions.around(ctx.graph, node) if ctx.live and node else None
        if node is None or partition is None or not (node.computes or node.kind == "function"):
            return []
        whole = partition.id in (node.id, node.callee)
        hint = "Run this partition on the CPU" if whole else "Split the partition around this op"
        return [blocks.button("To host", lambda: ctx.ex.to_host(node.id), hint=hint)]

    def render(self, ctx: Context) -> Blocks:
        listed, compared, finding = ctx.ex.partitions, ctx.ex.last_comparison, ctx.ex.last_finding
        selected = partitions.around(ctx.graph, ctx.node) if ctx.node else None
        remote = ctx.ex.options.remote
        busy = next((label for label in (COMPARING, BISECTING) if label in ctx.running), "")
        return [
            blocks.text(ctx.ex.offloading, f" It runs on {remote}." if remote else ""),
            *self._absent(ctx, listed),
            self._actions(ctx, busy),
            *(self._adjustments() if self._adjusting else ()),
            blocks.waiting(f"{busy} the partitions, against the host…") if busy else None,
            *(self._finding(ctx, finding) if finding and not busy else ()),
            _verdict(compared) if compared is not None and not (busy or finding) else None,
            self._listing(ctx, listed, compared, selected),
            *(_about(ctx, selected, listed, compared) if selected else ()),
        ]

    def _absent(self, ctx: Context, listed: pd.DataFrame) -> Blocks:
        absent = sorted(set(listed.backend[~listed.has_codegen]))
        if not absent:
            return []
        names = ", ".join(absent)
        words = f"This TVM has no codegen for {names}, so the model cannot run as it is."
        move = blocks.button(f"Run {names} on the host", lambda: ctx.ex.to_host(absent))
        return [blocks.note(words, "warning"), blocks.row(move)]

    def _actions(self, ctx: Context, busy: str) -> Block:
        def compare() -> None:
            ctx.start(COMPARING, lambda: ctx.ex.compare(**self._given()))

        def bisect() -> None:
            if nodes := ctx.ex.bisect(check=_CHECKS[self._check], **self._given()).nodes:
                ctx.select(nodes[-1], self.title)

        return blocks.row(
            blocks.button(
                "Find the fault",
                None if busy else lambda: ctx.start(BISECTING, bisect),
                tone="primary",
                hint="Bisect: the faulty partition, then the fewest ops that fail the same way",
            ),
            blocks.button(
                "Compare",
                None if busy else compare,
                hint="Run each partition on the host's values, and colour the graph by its error",
            ),
            blocks.button("All to host", lambda: ctx.ex.to_host(), hint="Run it all on the CPU"),
            blocks.checkbox("Tolerances, timeout", self._adjusting, self._adjust),
        )

    def _given(self) -> dict[str, Any]:
        return {**self._settings, "progress": False}

    def _adjust(self, shown: bool) -> None:
        self._adjusting = shown

    def _adjustments(self) -> Blocks:
        def field(name: str) -> Block:
            def store(typed: str) -> None:
                if typed.strip():
                    self._settings[name] = blocks.parse_number(typed)
                else:
                    self._settings.pop(name, None)

            value = f"{self._settings[name]:g}" if name in self._settings else ""
            return blocks.field(_SETTINGS[name], value, store, hint="default") | {"short": True}

        def choose(check: str) -> None:
            self._check = check

        menu = blocks.choice("The fault is", list(_CHECKS), self._check, choose)
        return [blocks.row(*map(field, _SETTINGS)), menu]

    def _finding(self, ctx: Context, finding: Finding) -> Blocks:
        notes = [blocks.text(note, tone="muted") for note in finding.notes]
        if finding.ok:
            return [blocks.note(f"No fault found. {finding.message}", "good"), *notes]
        ctx.highlight(finding.nodes, "danger")
        ops = {i: f"{i} {op}" for i, op in zip(finding.nodes, finding.ops, strict=True)}
        about = {
            "at fault" if len(ops) == 1 else "together": blocks.links(ops),
            "in": " and ".join(map(partitions.short_name, finding.partitions)),
            "found in": counted(finding.builds, "build"),
        }

        def save(folder: str) -> None:
            if not folder.strip():
                raise ExplorerError("Name a folder for the reproducer.")
            self._saved = finding, str(finding.save(folder.strip()).resolve())

        saved = self._saved[1] if self._saved and self._saved[0] is finding else ""
        move = f"Move {'it' if len(ops) == 1 else 'them'} to the host"
        return [
            blocks.note(f"{_VERDICTS[finding.kind]}: {finding.message}", "error", finding.details),
            blocks.facts(about) if ops else None,
            *notes,
            blocks.row(
                blocks.button(move, lambda: ctx.ex.to_host(finding.nodes)) if ops else None,
                blocks.download("Download reproducer", "reproducer.zip", lambda: _zipped(finding)),
            ),
            blocks.field("Folder", "reproducer", save, submit="Save reproducer"),
            blocks.note(f"Saved. To run it: python {saved}", "good") if saved else None,
        ]

    def _listing(
        self,
        ctx: Context,
        listed: pd.DataFrame,
        compared: pd.DataFrame | None,
        selected: Node | None,
    ) -> Block:
        shown = pd.DataFrame({"backend": listed.backend, "ops": listed.nodes.map(len)})
        if compared is None:
            counts = {"in": listed.inputs, "out": listed.outputs, "consts": listed.constants}
            shown = shown.assign(**{name: ids.map(len) for name, ids in counts.items()})
            shown["codegen"] = listed.has_codegen.map({True: "yes", False: "absent"})
        else:
            shown["max error"] = compared.max_abs_error
            shown["result"] = compared.kind.reindex(shown.index).fillna("not called")
        ids = {partitions.name_of(partition): partition.id for partition in ctx.graph.partitions}
        titles = {name: partitions.short_name(name) for name in ids}
        if len(set(titles.values())) < len(titles):
            titles = {name: name for name in ids}
        picks = {titles[name]: node_id for name, node_id in ids.items()}
        current = titles[partitions.name_of(selected)] if selected else None
        return self._table.render(
            shown.rename(index=titles), pick=picks.__getitem__, current=current
        )


def _verdict(compared: pd.DataFrame) -> Block:
    wrong = compared[~compared.ok]
    if wrong.empty:
        return blocks.note("Every partition agrees with the host.", "good")
    stray = next(filter(None, compared.first_nonfinite), "")
    words = f"{len(wrong)} of {counted(len(compared), 'partition')} failed."
    return blocks.note(words + f" The first NaN or Inf comes from {stray}." * bool(stray), "error")


def _about(
    ctx: Context, partition: Node, listed: pd.DataFrame, compared: pd.DataFrame | None
) -> Blocks:
    name = partitions.name_of(partition)
    row = listed.loc[name]
    about: dict[str, object] = {}
    if compared is not None and name in compared.index and compared.message[name]:
        about["result"] = compared.message[name]
    about["ops"] = blocks.links({i: f"{i} {ctx.graph.nodes[i].op}" for i in row.nodes})
    if row.composites:
        about["composites"] = ", ".join(dict.fromkeys(row.composites))
    for side in ("inputs", "outputs", "constants"):
        labels = {i: re.sub(r"meta\w*\[[^]]*]\[", "meta[", i) for i in row[side]}
        about[side] = blocks.links(labels) if labels else "none"
    show = blocks.button("Show its code", lambda: ctx.select(row.nodes[0], "Kernel"))
    return [
        blocks.row(blocks.text(name, mono=True), show if row.nodes else None),
        blocks.facts(about),
    ]


def _zipped(finding: Finding) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in finding.files().items():
            archive.writestr(f"reproducer/{name}", content)
    return buffer.getvalue()
