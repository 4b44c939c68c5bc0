"""The module as written: each op by itself, from its definition, with no rewrite and no schedule.

Two right builds still round differently, and a deep model magnifies that. So a value that differs
is computed again from the other side's own operands, and is then allowed as much error as a slight
change of those operands causes.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from relay_explorer.build.inputs import Inputs
from relay_explorer.debug.subgraphs import Values
from relay_explorer.debug.tolerance import Difference, worst
from relay_explorer.debug.trial_runner import TrialRunner
from relay_explorer.errors import ExplorerError
from relay_explorer.graph import isolation, partitions
from relay_explorer.graph.isolation import FED, Units
from relay_explorer.graph.nodes import Graph
from relay_explorer.graph.tensors import abs_differences, is_float, numpy_dtype
from relay_explorer.graph.types import TensorType, array_types, leaf_types

NAME = "the module as written"

_log = logging.getLogger(__name__)
# The relative change of operands, by the coarsest dtype: a few dozen roundings of a float32.
_NUDGES = {"bfloat16": 2.0**-6, "float16": 2.0**-9, "float32": 2.0**-18, "float64": 2.0**-44}
_MARGIN = 4
_FOLDING = "FoldConstant"


class AsWritten:
    """The values of `graph` on `inputs`. `options` are those that it was last built with."""

    def __init__(self, runner: TrialRunner, graph: Graph, inputs: Inputs) -> None:
        for node in graph.errors:
            message = f"{node.id} is ill-typed: {node.error}\nFix it first."
            raise ExplorerError(message, node=node.id)
        self.runner, self.graph, self.inputs = runner, graph, inputs
        self.units = Units(graph)
        choices = runner.session.dialect.passes.as_written(graph, runner.options)
        self.options, *self._fallbacks = choices
        self._barest = self.options
        self._failure: ExplorerError | None = None

    @cached_property
    def values(self) -> Values:
        """Those of every unit and output."""
        if self._failure is not None:
            raise self._failure
        self.runner.report("computing each op as written")
        ids = list(dict.fromkeys([*self.units.ids, *isolation.outputs(self.graph)]))
        try:
            return self.values_of(ids)
        except ExplorerError as failure:
            self._failure = failure
            raise

    def values_of(self, ids: Sequence[str]) -> Values:
        """Computes only these nodes and what they read."""
        return by_node(
            self.graph, ids, self.run(isolation.isolate(self.graph, ids, ()), self.inputs)
        )

    @property
    def has_values(self) -> bool:
        return "values" in vars(self)

    @property
    def unchecked(self) -> list[str]:
        """Notes on the passes that the values could not be computed without."""
        if self.options is not self._barest:
            needed = [n for n in self._barest.disabled_pass if n not in self.options.disabled_pass]
        else:
            needed = [_FOLDING] * (_FOLDING not in self.options.disabled_pass)
        listed = ", ".join(needed[:4]) + f" and {len(needed) - 4} more" * (len(needed) > 4)
        return [f"Not checked: {listed}, which {NAME} also needs to build."] * bool(needed)

    @cached_property
    def dtypes(self) -> Mapping[str, frozenset[str]]:
        """By node, the dtypes that it was computed with."""
        dtypes: dict[str, frozenset[str]] = {}
        for node in self.graph.order:
            own = frozenset(getattr(leaf, "dtype", "") for leaf in leaf_types(node.type))
            dtypes[node.id] = own.union(*(dtypes.get(i, ()) for i in node.references))
        return dtypes

    def feed(self, cut: Graph, values: Values) -> Inputs:
        """The inputs of a graph that was cut from this one."""
        return {
            node.id: self.inputs[node.id]
            if node.id in self.inputs
            else values[node.id.removesuffix(FED)][0].astype(_dtype(node.type), copy=False)
            for node in cut.inputs
        }

    def run(self, cut: Graph, inputs: Inputs) -> list[np.ndarray]:
        """The outputs of a graph that was cut from this one."""
        return self._run(self._buildable(cut), inputs)

    def agreeing(self, others: Values, dtypes: Sequence[str] = ()) -> set[str]:
        """The nodes that have these values already in a plain run."""
        return {i for i in others if self._difference(i, self.values[i], others[i], "", dtypes).ok}

    def accumulated_errors(
        self, actual: Values, expected: Values, reference: str, dtypes: Sequence[str]
    ) -> dict[str, Difference]:
        """How two whole runs differ. Each value is allowed the rounding of all earlier ops."""
        errors = {i: self._difference(i, actual[i], expected[i], reference, dtypes) for i in actual}
        if wrong := [i for i, error in errors.items() if not error.ok and i in self.values]:
            cut = isolation.isolate(self.graph, wrong, ())
            plain = [tensor for i in wrong for tensor in self.values[i]]
            slack = by_node(self.graph, wrong, self.slack(cut, self.feed(cut, {}), plain, dtypes))
            for i in wrong:
                errors[i] = self._difference(i, actual[i], expected[i], reference, dtypes, slack[i])
        return errors

    def plain_error(self, node_id: str, other: np.ndarray) -> Difference:
        """How a build's value differs from its node's in a plain run, earlier errors included."""
        return self._difference(node_id, self.values[node_id], [other], "", ())

    def local_errors(
        self,
        others: Values,
        *,
        reference: str = "",
        dtypes: Sequence[str] = (),
        every: bool = False,
    ) -> dict[str, Difference]:
        """How each of `others` differs from its node, computed as written on the other values.

        Args:
            others: Another side's values for some of the nodes.
            reference: The other side's name, if it is the one that is right.
            dtypes: Those that the other side computes with.
            every: Whether to compute again even the values that agree in a plain run.
        """
        errors = {
            i: self._difference(i, self.values[i], others[i], reference, dtypes)
            for i in self.values
            if i in others
        }
        ids = [i for i, error in errors.items() if (every or not error.ok) and i in self.units.ids]
        if not ids:
            return errors
        self.runner.report("computing ops on the other side's values")
        fed = [
            i
            for i in errors
            if i in self.units.tensors and others[i][0].shape == self.values[i][0].shape
        ]
        cut = self._buildable(isolation.isolate(self.graph, ids, fed))
        inputs = self.feed(cut, others)
        own = by_node(self.graph, ids, self._run(cut, inputs))
        errors |= {i: self._difference(i, own[i], others[i], reference, dtypes) for i in ids}
        if wrong := [i for i in ids if not errors[i].ok]:
            tensors = [tensor for i in ids for tensor in own[i]]
            slack = by_node(self.graph, ids, self._slack(cut, inputs, tensors, dtypes))
            for i in wrong:
                errors[i] = self._difference(i, own[i], others[i], reference, dtypes, slack[i])
        return errors

    def slack(
        self, cut: Graph, inputs: Inputs, expected: Sequence[np.ndarray], dtypes: Sequence[str] = ()
    ) -> list[np.ndarray]:
        """For each output of a cut, the error that rounding explains, value by value."""
        return self._slack(self._buildable(cut), inputs, expected, dtypes)

    def _slack(
        self, cut: Graph, inputs: Inputs, expected: Sequence[np.ndarray], dtypes: Sequence[str]
    ) -> list[np.ndarray]:
        moves = [np.zeros(array.shape) for array in expected]
        used = {*dtypes, *(getattr(node.type, "dtype", "") for node in cut.order)}
        nudge = next((size for name, size in _NUDGES.items() if name in used), 0.0)
        # Both ways, so that a value next to a threshold crosses it in one of the runs.
        for step in (nudge, -nudge) if nudge and self.runner.tolerance.is_default else ():
            nudged = {i: _nudged(array, step, n) for n, (i, array) in enumerate(inputs.items())}
            if all(nudged[i] is array for i, array in inputs.items()):
                break
            for move, array, plain in zip(moves, self._run(cut, nudged), expected, strict=True):
                if array.shape == plain.shape:
                    np.maximum(move, abs_differences(array, plain), out=move)
        typical = [np.quantile(m, 0.9, method="lower") if m.size else 0.0 for m in moves]
        return [_MARGIN * np.maximum(m, usual) for m, usual in zip(moves, typical, strict=True)]

    def _difference(
        self,
        node_id: str,
        own: Sequence[np.ndarray],
        other: Sequence[np.ndarray],
        reference: str,
        dtypes: Sequence[str],
        slack: Sequence[np.ndarray] | None = None,
    ) -> Difference:
        tolerance = replace(self.runner.tolerance, reference=reference or NAME)
        pairs = zip(own, other, strict=True) if reference else zip(other, own, strict=True)
        used = self.dtypes[node_id].union(dtypes)
        return worst(
            tolerance.difference(*pair, used, 0.0 if slack is None else slack[index])
            for index, pair in enumerate(pairs)
        )

    def _buildable(self, cut: Graph) -> Graph:
        """Typed, on the host, and with TVM's own kernels."""
        session = self.runner.session
        cut = session.typed(cut.with_replacements(()), self.graph)
        return session.typed(partitions.to_host(cut, None), cut) if cut.partitions else cut

    def _run(self, cut: Graph, inputs: Inputs) -> list[np.ndarray]:
        while True:
            try:
                return self.runner.evaluate(cut, self.options, inputs)
            except ExplorerError as failure:
                if failure.ending == "cancelled":
                    raise
                if not self._fallbacks or failure.ending == "timeout":
                    failure.args = (f"The module cannot be computed as written. {failure}",)
                    raise
                _log.info("Computing the module as written with more passes: %s", failure)
                self.options, *self._fallbacks = self._fallbacks


def by_node(graph: Graph, ids: Sequence[str], tensors: Sequence[np.ndarray]) -> Values:
    """Deals a run's flat outputs to the nodes that it returned."""
    leaves = [array_types(graph.nodes[i].type) for i in ids]
    if sum(map(len, leaves)) != len(tensors):
        raise ExplorerError(
            "The model returns something other than tensors, which cannot be compared. "
            "Cut it at a tensor first."
        )
    remaining = iter(tensors)
    return {i: [next(remaining) for _ in types] for i, types in zip(ids, leaves, strict=True)}


def _dtype(type_: object) -> np.dtype:
    assert isinstance(type_, TensorType)
    return numpy_dtype(type_.dtype)


def _nudged(array: Any, step: float, seed: int) -> Any:
    """A number as short as 0.5 counts as exact: a tie or a zero must still go the right way."""
    if isinstance(array, list):
        return [_nudged(field, step, seed + index) for index, field in enumerate(array)]
    if not isinstance(array, np.ndarray) or not is_float(array.dtype):
        return array
    signs = np.random.default_rng(seed).integers(0, 2, array.shape) * 2 - 1
    with np.errstate(all="ignore"):
        wide = array.astype(np.float64)
        exact = wide.astype(ml_dtypes.bfloat16).astype(np.float64) == wide
        exact &= array.dtype.name != "bfloat16"
        nudged = np.where(exact, wide, wide * (1 + step * signs)).astype(array.dtype)
        return np.where(np.isfinite(nudged), nudged, array)
