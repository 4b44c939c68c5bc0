"""Compares the model with a reference, and finds the faulty partition, import, pass or kernel."""

import io
import zipfile
from functools import partial
from typing import Any

import pandas as pd

from relay_explorer.debug import fault_search, reproducer, tolerance
from relay_explorer.debug.finding import Finding
from relay_explorer.graph import partitions
from relay_explorer.graph.nodes import grouped
from relay_explorer.ui import blocks, outcome
from relay_explorer.ui.blocks import Block, Blocks, counted
from relay_explorer.ui.context import Context
from relay_explorer.ui.file_button import FileButton
from relay_explorer.ui.tabs import Tab
from relay_explorer.ui.tabs.fault_reference import OpErrors, ReferenceForm
from relay_explorer.ui.tabs.partitions import PartitionTable, culprit_links, partition_details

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
    "a NaN or Inf, or a failure to run": tolerance.no_new_nonfinite,
    "only a failure to build or run": tolerance.any_values,
}


class FindFaultSection(Tab):
    group, title, order, stays = "Debug", "Find the fault", 80, True

    def __init__(self) -> None:
        self._table, self._errors, self._reference = PartitionTable(), OpErrors(), ReferenceForm()
        self._settings: dict[str, Any] = {}
        self._check = next(iter(_CHECKS))
        self._show_settings = False
        self._save = FileButton("Folder", "Save reproducer", "reproducer", reproducer.FILES)

    def subject(self, ctx: Context) -> str:
        return ""

    def render(self, ctx: Context) -> Blocks:
        finding, results = ctx.ex.last_finding, ctx.ex.results
        busy = next((label for label in (COMPARING, BISECTING) if label in ctx.running), "")
        by_op, by_partition = map(
            results.get, (fault_search.OP_COMPARISON, fault_search.COMPARISON)
        )
        shown = results.get(fault_search.FINDING) or by_op or by_partition
        form = [
            *self._reference.render(ctx),
            self._actions(ctx, busy),
            *(self._settings_form() if self._show_settings else ()),
        ]
        if busy:
            return [*form, blocks.waiting(f"{busy}…"), *self._partitions(ctx, None)]
        compared = by_partition.value if by_partition else None
        return [
            *form,
            outcome.caveat(shown) if shown else self._reference.explanation(ctx),
            *(self._finding(ctx, finding) if finding else ()),
            *(_verdict(ctx, compared) if compared is not None and not finding else ()),
            *(self._errors.render(ctx, by_op.value) if by_op else self._partitions(ctx, compared)),
        ]

    def _partitions(self, ctx: Context, compared: pd.DataFrame | None) -> Blocks:
        if not ctx.graph.partitions:
            return []
        listed = ctx.ex.partitions
        selected = partitions.around(ctx.graph, ctx.node) if ctx.node else None
        return [
            self._table.render(ctx, listed, compared, selected),
            *(partition_details(ctx, selected, listed, compared) if selected else ()),
        ]

    def _actions(self, ctx: Context, busy: str) -> Block:
        def settings() -> dict[str, Any]:
            """Settings that are hidden do not apply."""
            shown = self._settings if self._show_settings else {}
            return {"progress": False, "against": self._reference.chosen(ctx.ex), **shown}

        def compare() -> None:
            ctx.start(COMPARING, lambda: ctx.ex.compare(**settings()))

        def bisect() -> None:
            self._save.clear(ctx)
            check = _CHECKS[self._check] if self._show_settings else None
            finding = ctx.ex.bisect(check=check, **settings())
            if marked := finding.marked_in(ctx.ex.graph):
                ctx.select(finding.node if finding.node in marked else marked[-1], self.title)

        toggle = partial(setattr, self, "_show_settings")
        return blocks.row(
            blocks.button(
                "Find the fault",
                None if busy else lambda: ctx.start(BISECTING, bisect),
                tone="primary",
                hint="Bisect: the stage at fault, then the fewest ops that fail the same way",
            ),
            blocks.button(
                "Compare",
                None if busy else compare,
                hint="Measure the error of each op or partition, and colour the graph by it",
            ),
            blocks.checkbox("Tolerances, timeout", self._show_settings, toggle),
        )

    def _settings_form(self) -> Blocks:
        def field(name: str) -> Block:
            def store(typed: str) -> None:
                if typed.strip():
                    self._settings[name] = blocks.parse_number(typed)
                else:
                    self._settings.pop(name, None)

            value = f"{self._settings[name]:g}" if name in self._settings else ""
            return blocks.field(_SETTINGS[name], value, store, hint="default") | {"short": True}

        choose = partial(setattr, self, "_check")
        menu = blocks.choice("The fault is", list(_CHECKS), self._check, choose)
        return [blocks.row(*map(field, _SETTINGS)), menu]

    def _finding(self, ctx: Context, finding: Finding) -> Blocks:
        notes = [blocks.text(note, tone="muted") for note in finding.notes]
        if finding.ok:
            tone: blocks.Tone = "warning" if finding.custom_check else "good"
            return [blocks.note(f"No fault found. {finding.message}", tone), *notes]
        marked, remedy = finding.marked_in(ctx.graph), finding.remedy
        ctx.highlight(marked, "danger")
        facts = {
            "together" if len(marked) > 1 else "at fault": marked
            and culprit_links(ctx.graph, marked),
            "in": " and ".join(map(partitions.short_name, finding.partitions)),
            "layer": finding.layer,
            "found in": finding.builds and counted(finding.builds, "build"),
        }
        verdict = f"{_VERDICTS[finding.kind]}: {finding.message}"
        if finding.cause not in (None, "partition"):
            verdict, notes = f"{finding.headline}.", [blocks.text(finding.message), *notes]
        setup = f" setup.py, with a file of yours that sets up {finding.needs}."
        self._save.done = "Saved. To run it: python {}" + setup * bool(finding.needs)
        fix = remedy and blocks.button(
            remedy.label, lambda: ctx.ex.apply_remedy(finding), hint=remedy.call.python(brief=True)
        )
        return [
            blocks.note(verdict, "error", finding.details),
            blocks.facts({name: fact for name, fact in facts.items() if fact}),
            *notes,
            blocks.row(
                fix | {"aim": " ".join(finding.nodes)} if fix else None,
                blocks.download("Download reproducer", "reproducer.zip", lambda: _zipped(finding)),
            ),
            *self._save.render(ctx, finding.save),
        ]


def _verdict(ctx: Context, compared: pd.DataFrame) -> Blocks:
    wrong = compared[~compared.ok]
    if wrong.empty:
        largest = compared.max_abs_error.max()
        passed = tolerance.Tolerance().passed("Every partition", "the host", largest)
        remark = next(filter(None, compared.message), "")
        return [blocks.note(f"{passed} {remark}".strip(), "warning" if remark else "good")]
    message = f"{len(wrong)} of {counted(len(compared), 'partition')} failed."
    overlay = ctx.ex.overlays.get(fault_search.COMPARISON)
    flags = overlay.flags if overlay else {}
    flagged = grouped(flags, lambda i: flags[i].removesuffix(partitions.OP_UNKNOWN))
    facts = {flag: culprit_links(ctx.graph, ids) for flag, ids in flagged.items()}
    return [blocks.note(message, "error"), blocks.facts(facts)]


def _zipped(finding: Finding) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in finding.files().items():
            archive.writestr(f"reproducer/{name}", content)
    return buffer.getvalue()
