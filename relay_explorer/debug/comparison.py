"""Each partition against the host, on the inputs that the host gave it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from relay_explorer.debug import pieces, reference
from relay_explorer.debug.bench import Bench, Kind, Trial
from relay_explorer.debug.pieces import Values
from relay_explorer.debug.tolerance import Difference
from relay_explorer.graph import partitions, tables
from relay_explorer.graph.nodes import Node
from relay_explorer.graph.placement import computing_op
from relay_explorer.session import Overlay

_COLUMNS = "name backend ok kind max_abs_error wrong_share nonfinite first_nonfinite message"


@dataclass
class _Result:
    """Of one partition, over all of its outputs and calls. `stray` is where a NaN or Inf arose."""

    kind: Kind = "ok"
    message: str = ""
    differences: list[Difference] = field(default_factory=list)
    stray: tuple[str, str] | None = None

    def fail(self, kind: Kind, message: str) -> None:
        if self.kind == "ok":
            self.kind, self.message = kind, message

    @property
    def error(self) -> float:
        ran = self.kind in ("ok", "mismatch")
        return max((d.max_abs_error for d in self.differences), default=0.0) if ran else math.nan


def compare(bench: Bench, inputs: Mapping[str, np.ndarray]) -> tuple[pd.DataFrame, Overlay]:
    """One build serves all the partitions, unless one of them keeps it from running."""
    graph, dialect = bench.graph, bench.session.dialect
    rounds = reference.rounds(graph)
    backends = {call.callee: graph.backend(call) for call in rounds[0]}
    absent = {i: name for i, name in backends.items() if not dialect.has_codegen(name)}
    if absent == backends:
        raise partitions.no_codegen(absent.values(), dialect.name)
    results = {partition: _Result() for partition in backends}
    for partition, backend in absent.items():
        results[partition].fail("build-error", str(partitions.no_codegen([backend], dialect.name)))
    values = reference.at_edges(bench, [call for calls in rounds for call in calls], inputs)
    pending = [[call for call in calls if call.callee not in absent] for calls in reversed(rounds)]
    while pending:
        if not (calls := pending.pop()):
            continue
        about = f"running {len(calls)} partition{'s' * (len(calls) > 1)}"
        trial = bench.attempt(pieces.of_partitions(graph, calls, values, True), graph, about)
        if trial.actual is not None:
            _note(bench, trial, calls, values, results)
        elif len(calls) == 1:
            results[calls[0].callee].fail(trial.kind, trial.message)
        else:
            pending += [calls[len(calls) // 2 :], calls[: len(calls) // 2]]
    return _table(bench, results), _overlay(bench, results)


def _note(
    bench: Bench, trial: Trial, calls: Sequence[Node], values: Values, results: dict[str, _Result]
) -> None:
    for output, difference in zip(trial.piece.outputs, trial.differences, strict=True):
        result = results[output.partition]
        result.differences.append(difference)
        if not difference.ok:
            result.fail("mismatch", f"{difference}.")
        if difference.nonfinite and result.stray is None:
            is_first = not any(other.stray for other in results.values())
            call = next(call for call in calls if call.callee == output.partition)
            origin = _first_stray(bench, call, values) if is_first else None
            result.stray = origin or (output.node, difference.first_nonfinite)


def _first_stray(bench: Bench, call: Node, values: Values) -> tuple[str, str] | None:
    """The first NaN or Inf inside a partition, if its codegen lets every value be an output."""
    graph, function = bench.graph, bench.graph.nodes[call.callee]
    if len(partitions.ops(graph, function)) < 2 or not partitions.is_straight(graph, function):
        return None
    whole = pieces.of_partitions(graph, [call], values, True)
    has_composites = any("Composite" in node.attrs for node in partitions.members(graph, function))
    for composites in (False, True)[: 1 + has_composites]:
        piece = reference.flat(bench, whole, graph, composites=composites)
        chosen = {unit.id for unit in pieces.units(piece.graph, piece.calls[0])}
        inner = reference.inside(bench, piece)
        opened = pieces.of_units(piece.graph, piece.calls, chosen, inner, True, every_value=True)
        trial = bench.attempt(opened, piece.graph, "looking for the first NaN or Inf")
        for output, difference in zip(opened.outputs, trial.differences, strict=False):
            if difference.nonfinite:
                return pieces.original(graph, output.node), difference.first_nonfinite
    return None


def _table(bench: Bench, results: Mapping[str, _Result]) -> pd.DataFrame:
    def row(partition: Node, result: _Result) -> tuple[object, ...]:
        size = sum(difference.size for difference in result.differences)
        wrong = sum(difference.wrong for difference in result.differences)
        return (
            partitions.name_of(partition),
            partition.attrs["Compiler"],
            result.kind == "ok",
            result.kind,
            result.error,
            math.nan if math.isnan(result.error) else wrong / max(size, 1),
            sum(difference.nonfinite for difference in result.differences),
            _op_of(bench, result.stray[0]) if result.stray else "",
            result.message,
        )

    return tables.table((row(bench.graph.nodes[i], r) for i, r in results.items()), _COLUMNS)


def _op_of(bench: Bench, node_id: str) -> str:
    return computing_op(bench.graph, bench.graph.nodes[node_id]).id


def _overlay(bench: Bench, results: Mapping[str, _Result]) -> Overlay:
    """A partition's ops all have its error. The first NaN or Inf, and failures, are flagged."""
    graph = bench.graph
    heat: dict[str, float] = {}
    flags: dict[str, str] = {}
    for partition, result in results.items():
        ops = partitions.ops(graph, graph.nodes[partition])
        if not math.isnan(result.error):
            heat.update(dict.fromkeys((*ops, *graph.consumers[partition]), result.error))
        if result.kind != "ok" and result.stray is None:
            flags.update(dict.fromkeys(ops[-1:], result.kind))
    strays = [result.stray for result in results.values() if result.stray]
    for position, (node_id, what) in enumerate(strays):
        flags[_op_of(bench, node_id)] = f"{'' if position else 'first '}{what.split()[0]}"
    return Overlay(heat, flags)
