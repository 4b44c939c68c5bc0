"""`compare`, op by op: against the source, the module as written, or another explorer."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from relay_explorer.build.builder import Build
from relay_explorer.build.inputs import Inputs
from relay_explorer.debug import rewrite_search, source_values
from relay_explorer.debug.as_written import AsWritten
from relay_explorer.debug.subgraphs import Subgraph, Values
from relay_explorer.debug.tolerance import Difference
from relay_explorer.debug.whole_model import stored_values, whole_model_ahead
from relay_explorer.dialects.protocol.runtime import Observed
from relay_explorer.errors import BuildError, ExplorerError, RunError
from relay_explorer.graph import isolation, tables
from relay_explorer.graph.isolation import Units
from relay_explorer.graph.nodes import Graph
from relay_explorer.graph.plan import NOP, Plan
from relay_explorer.graph.source_model import SourceModel
from relay_explorer.inspection import memory, order, values
from relay_explorer.session import Overlay, Session

OTHER = "the other build"

_log = logging.getLogger(__name__)
_COLUMNS = "id op layer ok max_abs_error measured_at message"

Errors = Mapping[str, Difference]


def against_source(written: AsWritten, opened: AsWritten, source: SourceModel) -> pd.DataFrame:
    """`opened` is the graph as it was imported, which `written` may be an edit of."""
    paired = source_values.of(opened, source)
    right = dict(paired.values)
    if written is not opened:
        partners = rewrite_search.counterparts(written, opened.graph)
        right = {a: right[b] for a, b in partners.items() if b in right}
    table = _table(written.units, written.local_errors(right, reference=source.name, every=True))
    note = "This checks the import. To check the build, compare with the module as written."
    table.attrs.update(against=source.name, notes=(*paired.notes, note))
    return table


def against_as_written(written: AsWritten) -> pd.DataFrame:
    runner, graph, units = written.runner, written.graph, written.units
    with whole_model_ahead(written, runner.options) as finished:
        whole = finished()
    if whole.kind != "ok":
        error = BuildError if whole.stage == "build" else RunError
        raise error(f"{whole.message}\n`ex.bisect()` finds the cause.", whole.details)
    errors = written.local_errors(stored_values(runner, whole, units.ids), every=True)
    wrong = [i for i, error in errors.items() if not error.ok]
    if inner := [i for i in units.region(wrong, errors) if i in units.tensors and i not in errors]:
        # As outputs, the values inside the wrong kernels can be seen, but the fault may then go.
        shown = isolation.isolate(graph, [*inner, *isolation.outputs(graph)], ())
        trial = runner.attempt(Subgraph(shown, written.inputs, [], None), graph, "looking inside")
        if trial.kind == "ok":
            stored = stored_values(runner, trial, units.ids)
            finer = written.local_errors(stored, every=True)
            if all(
                any(not finer[j].ok for j in units.region([i], errors) if j in finer) for i in wrong
            ):
                errors = finer
    table = _table(units, errors)
    table.attrs.update(against="the module as written", notes=written.unchecked)
    return table


def other_inputs(written: AsWritten, other: Session) -> Inputs:
    inputs = rewrite_search.inputs_for(other.graph, written.graph, written.inputs)
    if inputs is None:
        raise ExplorerError(
            "The two explorers take different inputs, so they cannot be compared. "
            "Make the other with `ex.variant(...)`."
        )
    return inputs


def between_builds(written: AsWritten, other: Session) -> tuple[Errors, Values]:
    """Each unit's distance from its counterpart, earlier errors included, and those values."""
    runner, graph = written.runner, written.graph
    partners = rewrite_search.counterparts(written, other.graph)
    readable = {*Units(other.graph).ids, *isolation.outputs(other.graph)}
    ids = dict.fromkeys([*written.units.ids, *isolation.outputs(graph)])
    pairs = {i: partners[i] for i in ids if partners.get(i) in readable}
    runner.report("reading this build's values")
    own = values.read(runner.session, runner.state, list(pairs), written.inputs)
    runner.report("reading the other build's values")
    theirs = values.read(other, other.state, list(pairs.values()), other_inputs(written, other))
    runner.raise_if_cancelled()
    right = {a: theirs[b] for a, b in pairs.items()}
    return written.accumulated_errors(own, right, OTHER, dtypes_in(other.graph)), right


def dtypes_in(graph: Graph) -> list[str]:
    return sorted({getattr(node.type, "dtype", "") for node in graph.order})


def against_explorer(written: AsWritten, other: Session) -> pd.DataFrame:
    runner, graph = written.runner, written.graph
    table = _table(written.units, between_builds(written, other)[0])
    partners = rewrite_search.counterparts(written, other.graph)
    own, theirs = runner.session.built(runner.state, to_read=True)[1], other.build(to_read=True)
    table["kernel"] = [_kernel(graph, own.plan, i) for i in table.index]
    table["other_kernel"] = [
        _kernel(other.graph, theirs.plan, partners.get(i)) for i in table.index
    ]
    runner.report("timing both builds")
    costs = {
        "this": _costs(runner.session, own, written.inputs),
        "other": _costs(other, theirs, other_inputs(written, other)),
    }
    table.attrs.update(against=OTHER, notes=[], builds=costs)
    return table


def _kernel(graph: Graph, plan: Plan, node_id: str | None) -> str:
    step = None if node_id is None else plan.main_step(node_id, graph.nodes[node_id].op)
    return "" if step is None else plan.steps[step].kernel


def _costs(session: Session, build: Build, inputs: Inputs) -> dict[str, Any]:
    """A figure that cannot be measured, as on a device that cannot be followed, is NaN."""
    seconds: list[float] = []

    def observe(call: Observed) -> None:
        seconds.append(call.seconds)

    try:
        total = sum(order.watch(session, build, inputs, observe, seconds, timed=True))
    except RunError as failure:
        if failure.ending == "cancelled":
            raise
        _log.info("The build was not timed: %s", failure)
        total = math.nan
    plan = build.plan
    reserved = memory.by_step(plan).reserved if plan.buffers and plan.steps else None
    return {
        "kernels": len(plan.kernels),
        "calls": sum(step.kernel != NOP for step in plan.steps),
        "memory": math.nan if reserved is None else int(np.max(reserved)),
        "seconds": total,
    }


def _table(units: Units, errors: Errors) -> pd.DataFrame:
    """An op whose own value was not seen has the error of the next value that was."""
    measured_at: dict[str, str] = {}
    for node_id in sorted(errors, key=lambda i: errors[i].ok):
        for op in units.region([node_id], errors):
            measured_at.setdefault(op, node_id)

    def row(node_id: str) -> tuple[object, ...]:
        node, at = units.graph.nodes[node_id], measured_at.get(node_id)
        if at is None:
            return node_id, node.op, node.layer, True, math.nan, "", "Not compared."
        error = errors[at]
        message = "" if error.ok else f"{error}."
        return node_id, node.op, node.layer, error.ok, error.max_abs_error, at, message

    ops = (node.id for node in units.graph.order if node.kind == "op")
    return tables.table(map(row, ops), _COLUMNS).astype({"ok": bool, "max_abs_error": float})


def overlay(table: pd.DataFrame) -> Overlay:
    """The first wrong op is flagged only if it alone can be the cause."""
    wrong = table[~table.ok]
    first = wrong.index[wrong.measured_at == wrong.measured_at.iloc[0]] if len(wrong) else []
    label = "first wrong" if len(first) == 1 else "first wrong, or an op before"
    return Overlay(table.max_abs_error.dropna().to_dict(), dict.fromkeys(first[-1:], label))
