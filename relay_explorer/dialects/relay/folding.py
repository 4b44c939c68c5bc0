"""Folds constants with NumPy before TVM would compile a kernel for each, and notes how.

The notes are recipes. A constant whose value a pass may have read is baked: editing it needs a new
build.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from tvm import relay

from relay_explorer.dialects.relay import arrays, exact
from relay_explorer.dialects.relay.exprs import Expr, Scan
from relay_explorer.dialects.relay.handles import address
from relay_explorer.dialects.relay.types import TypeReader
from relay_explorer.graph.recipes import Recipe, Recipes
from relay_explorer.graph.types import TensorType

_LONGEST_RECIPE = 64
_QNN_WITH_WEIGHTS = ("qnn.conv2d", "qnn.conv2d_transpose", "qnn.dense", "qnn.batch_matmul")


class Folder:
    def __init__(self, scan: Scan, ids: Mapping[int, str]) -> None:
        """`ids` names the module's constants, by address."""
        constants = [expr for expr in scan.order if expr.kind == "constant"]
        self._recipes = {e.identity: Recipe(source=ids[e.address]) for e in constants}
        # An address must not be used again for another array while it is a key above.
        self._alive: list[Any] = [scan.handles]
        self._replayable = {ids[e.address] for e in constants if _array(e).size > 1}
        self._guards: list[tuple[Recipe, bool]] = []
        for expr in scan.order:
            if expr.op.startswith("qnn."):  # legalizing these reads their scales and zero points
                for operand in expr.operands[2 if expr.op in _QNN_WITH_WEIGHTS else 0 :]:
                    for part in (operand.value(), *operand.value().operands):
                        self._bake(self._recipes.get(part.value().identity))

    def recipes(self, weights: Mapping[str, Expr]) -> Recipes:
        known = {name: self._recipe(constant) for name, constant in weights.items()}
        return Recipes(known, frozenset(self._replayable), tuple(self._guards))

    def _recipe(self, constant: Expr) -> Recipe:
        if constant.identity not in self._recipes:
            self._recipes[constant.identity] = Recipe(literal=_array(constant))
        return self._recipes[constant.identity]

    def _bake(self, recipe: Recipe | None) -> None:
        if recipe is not None:
            self._replayable.difference_update(recipe.sources())

    def note_consumed(self, before: Scan, after: Scan) -> None:
        """A pass that left a constant with fewer readers has made something else out of it."""
        old, new = _readers(before), _readers(after)
        for identity, count in old.items():
            if new[identity] < count:
                self._bake(self._recipes.get(identity))

    def note_signs(self, scan: Scan) -> None:
        """FoldScaleAxis moves a factor across a ReLU only if none of its values is negative."""
        for expr in scan.order:
            for operand in expr.operands if expr.op == "multiply" else ():
                while len(operand.value().operands) == 1:
                    operand = operand.value().operands[0]
                if (constant := operand.value()).kind == "constant":
                    fact = Recipe(function=_none_negative, operands=(self._recipe(constant),))
                    self._guards.append((fact, bool(_none_negative(_array(constant)))))

    def fold(self, scan: Scan, module: Any) -> list[Expr]:
        """Replaces, in `module` and `scan`, the ops that NumPy can fold. Returns those ops."""
        types = TypeReader(scan.handles)
        values: dict[Expr, tuple[np.ndarray, Recipe]] = {}
        for expr in scan.order:
            if expr.kind == "constant":
                values[expr] = _array(expr), self._recipe(expr)
            elif expr.kind == "op" and expr.op in exact.OPS and not scan.is_fused(expr):
                self._evaluate(expr, scan, types, values)
        folded = [expr for expr in values if expr.kind == "op"]
        for expr in folded:
            expr.kind, expr.key, expr.op, expr.operands = "constant", "relay.Constant", "", []
        if folded:
            needed = set(folded).intersection(scan.walk())
            for expr in needed:
                data = arrays.to_tvm(values[expr][0])
                expr.address, expr.identity = scan.handles.keep(relay.Constant(data)), address(data)
                self._recipes[expr.identity] = values[expr][1]
            scan.store(module, needed)
        self._alive.append(scan.handles)
        return folded

    def _evaluate(
        self,
        expr: Expr,
        scan: Scan,
        types: TypeReader,
        values: dict[Expr, tuple[np.ndarray, Recipe]],
    ) -> None:
        operands = expr.operands[0].operands if expr.op == "concatenate" else expr.operands
        if not operands or any(operand not in values for operand in operands):
            return
        if expr.op == "concatenate" and expr.operands[0].kind != "tuple":
            return
        result = types.of(expr.address, expr.kind)
        if not isinstance(result, TensorType) or not result.is_static:
            return
        inputs = [values[operand][0] for operand in operands]
        fold = exact.fold_for(
            expr.op, lambda: scan.handles.wrap(expr.address).attrs, inputs, result
        )
        if fold is None:
            return
        with np.errstate(all="ignore"):
            value = np.asarray(fold(*inputs))
        if (value.shape, value.dtype.name) != (result.shape, result.dtype):
            return
        recipe = Recipe(function=fold, operands=tuple(values[operand][1] for operand in operands))
        if value.size <= 1 or len(recipe.parts()) > _LONGEST_RECIPE:
            self._bake(recipe)  # passes read one-element constants, and kernels inline scalars
            recipe = Recipe(literal=value)
        values[expr] = value, recipe


def _array(constant: Expr) -> np.ndarray:
    return arrays.view(constant.identity, constant.owner)


def _none_negative(array: np.ndarray) -> np.ndarray:
    return np.asarray(not (array < 0).any())


def _readers(scan: Scan) -> Counter[int]:
    return Counter(
        constant.identity
        for expr in scan.order
        if expr.kind != "let"
        for operand in expr.operands
        if (constant := operand.value()).kind == "constant"
    )
