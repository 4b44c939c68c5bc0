"""A small accelerator for Relay, "demo", with faults that can be switched on.

Its codegen is registered from Python on import, and writes each partition as plain C loops, which
share nothing with TVM's own kernels. The package `demo_accelerator` holds that code.

    mod = accelerator.partition(mod)
    accelerator.plant("wrong", "nn.conv2d", where={"strides": (2, 2)})
    rx.explore(mod, params).bisect()
    accelerator.mend()
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import tvm
from tvm import relay
from tvm.relay.dataflow_pattern import is_op, wildcard

from relay_explorer.examples.demo_accelerator import codegen, faults, loops
from relay_explorer.examples.demo_accelerator.faults import KINDS, mend, plant

__all__ = ["KINDS", "NAME", "OPS", "mend", "partition", "plant", "register"]

NAME = "demo"
OPS = tuple(loops.EMITTERS)


def register() -> None:
    """Done on import. Call it again to take back the name from another codegen."""
    tvm.register_func(f"relay.ext.{NAME}", codegen.Codegen(faults.planted), override=True)


def _annotate(op: str, wanted: Collection[str]) -> None:
    def is_supported(call: Any) -> bool:
        return op in wanted and loops.supports(call)

    tvm.ir.Op.get(op).reset_attr(f"target.{NAME}")
    tvm.ir.register_op_attr(op, f"target.{NAME}", is_supported)


def _patterns(wanted: Collection[str]) -> list[tuple[str, Any, Any]]:
    def call(op: str, first: Any, others: int) -> Any:
        return is_op(op)(first, *(wildcard() for _ in range(others)))

    def accepts(root: Any) -> bool:
        return all(map(loops.supports, (root, root.args[0])))

    pairs = {
        "add_relu": ("add", 1, "nn.relu", 0),
        "qconv_bias": ("qnn.conv2d", 5, "nn.bias_add", 1),
    }
    return [
        (f"{NAME}.{name}", call(last, call(first, wildcard(), before), after), accepts)
        for name, (first, before, last, after) in pairs.items()
        if first in wanted and last in wanted
    ]


def partition(
    module: Any,
    params: Mapping[str, Any] | None = None,
    *,
    ops: Collection[str] = OPS,
    composites: bool = True,
    merge: bool = True,
) -> Any:
    """A new module, in which the accelerator has those of `ops` that it can compute.

    `params` are bound, and so written into the C: leave large weights out, and they are passed to
    the partitions instead. Without `merge`, each op or composite is a partition of its own.
    """
    if unknown := sorted(set(ops) - set(OPS)):
        raise ValueError(f"The accelerator has no {unknown[0]}. Its ops are: {', '.join(OPS)}.")
    for op in OPS:
        _annotate(op, ops)
    copy = tvm.IRModule(dict(module.functions.items()), module.type_definitions)
    if params:
        copy["main"] = relay.build_module.bind_params_by_name(copy["main"], params)
    steps = [
        relay.transform.InferType(),
        *([relay.transform.MergeComposite(_patterns(ops))] if composites else []),
        relay.transform.AnnotateTarget(NAME),
        *([relay.transform.MergeCompilerRegions()] if merge else []),
        relay.transform.PartitionGraph(),
        relay.transform.InferType(),
    ]
    for step in steps:
        copy = step(copy)
    return copy


register()
