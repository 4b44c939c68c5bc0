"""A small accelerator for Relax, "demo", with faults that can be switched on.

Its codegen is registered from Python on import, and writes each partition as plain C loops, which
share nothing with TVM's own kernels. `demo_accelerator/relax_codegen.py` holds that code.

    mod = relax_accelerator.partition(mod)
    relax_accelerator.plant("wrong", "nn.conv2d", where={"strides": (2, 2)})
    rx.explore(mod).bisect()
    relax_accelerator.mend()
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import tvm
from tvm import relax
from tvm.relax.dpl import is_op, wildcard

from relay_explorer.examples.demo_accelerator import faults, relax_codegen
from relay_explorer.examples.demo_accelerator.faults import KINDS, mend

__all__ = ["KINDS", "NAME", "OPS", "mend", "partition", "plant", "register"]

NAME = "demo"
OPS = tuple(relax_codegen.OPERANDS)


def register() -> None:
    """Done on import. Call it again to take back the name from another codegen."""
    codegen = relax_codegen.codegen(faults.planted)
    tvm.register_global_func(f"relax.ext.{NAME}", codegen, override=True)


def plant(
    kind: str, op: str, *, where: Mapping[str, Any] | None = None, after: str | None = None
) -> None:
    """From the next build on, every `op` has this fault. `KINDS` lists the kinds.

    `where` narrows that to the ops with these attributes; it may also give the result's "shape"
    and the first "operand"'s. With `after`, only an op that reads such an op of its own partition
    has the fault, as when two ops are fused wrongly.
    """
    if kind not in KINDS:
        raise ValueError(f"There is no fault {kind!r}. Choose from: {', '.join(KINDS)}.")
    _check(filter(None, (op, after)))
    faults.planted.append(faults.Fault(kind, op, dict(where or {}), after))


def _check(ops: Any) -> None:
    if unknown := sorted(set(ops) - set(OPS)):
        raise ValueError(f"The accelerator has no {unknown[0]}. Its ops are: {', '.join(OPS)}.")


def _patterns(wanted: Collection[str], composites: bool) -> list[Any]:
    def call(op: str, first: Any) -> Any:
        others = (wildcard() for _ in range(relax_codegen.OPERANDS[op] - 1))
        return is_op(f"relax.{op}")(first, *others)

    def pattern(name: str, *chain: str) -> Any:
        calls = [wildcard()]
        for op in chain:
            calls.append(call(op, calls[-1]))
        return relax.transform.FusionPattern(
            f"{NAME}.{name}",
            calls[-1],
            dict(zip(chain, calls[1:], strict=True)),
            lambda match: all(relax_codegen.supports(c) for _, c in match.annotated_expr.items()),
        )

    fused = composites and {"add", "nn.relu"} <= set(wanted)
    single = [pattern(op.rpartition(".")[2], op) for op in wanted]
    return [pattern("add_relu", "add", "nn.relu"), *single] if fused else single


def partition(
    module: Any,
    *,
    ops: Collection[str] = OPS,
    composites: bool = True,
    merge: bool = True,
    bind_constants: bool = False,
) -> Any:
    """A new module, in which the accelerator has those of `ops` that it can compute.

    Without `merge`, each op or composite is a partition of its own. With `bind_constants`,
    weights are written into the C; otherwise they are passed to the partitions.
    """
    _check(ops)
    patterns = _patterns(ops, composites)
    grouped = relax.transform.FuseOpsByPattern(patterns, bind_constants, not merge)(module)
    return relax.transform.MergeCompositeFunctions()(grouped) if merge else grouped


register()
