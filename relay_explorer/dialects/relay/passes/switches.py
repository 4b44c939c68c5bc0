"""Which of a Relay build's passes can be switched off, and how."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import tvm

from relay_explorer.dialects.common import known_passes
from relay_explorer.dialects.common.host_target import host_target
from relay_explorer.dialects.relay.internals import registries
from relay_explorer.graph.nodes import Graph
from relay_explorer.graph.plan import Options
from relay_explorer.graph.types import TensorType, leaf_types

_REWRITES = (
    *("QnnLegalize", "Legalize", "SimplifyInference", "EliminateCommonSubexpr", "FoldConstant"),
    *("CombineParallelConv2d", "CombineParallelDense", "CombineParallelBatchMatmul"),
    *("BackwardFoldScaleAxis", "ForwardFoldScaleAxis", "SimplifyExpr", "CanonicalizeCast"),
    *("CanonicalizeOps", "FlattenAtrousConv", "AlterOpLayout", "SimplifyExprPostAlterOp"),
    *("FastMath", "FuseOps"),
)
_TIR_OPTIMIZATIONS = (
    *("tir.Simplify", "tir.NarrowDataType", "tir.LoopPartition", "tir.VectorizeLoop"),
    *("tir.StorageRewrite", "tir.HoistIfThenElse", "tir.UnrollLoop", "tir.RemoveNoOp"),
    *("tir.RenormalizeSplitPattern", "tir.RewriteUnsafeSelect", "tir.CommonSubexprElimTIR"),
)
# No kernel can be made without these two, so a setting makes them do nothing.
_BY_CONFIG: dict[str, dict[str, object]] = {
    "FuseOps": {"relay.FuseOps.max_depth": 1},
    "tir.VectorizeLoop": {"tir.disable_vectorize": True},
}
# Only SimplifyInference implements these ops.
_EXPANDED_OPS = (
    *("nn.dropout", "nn.layer_norm", "nn.instance_norm", "nn.group_norm", "nn.l2_normalize"),
    "nn.batch_norm",
)
_UNLISTED = (
    *("QnnCanonicalize", "InlineGlobals", "LabelOps", "AnnotateMemoryScope"),
    *("RelayToTIRTargetHook", "LowerTensorExpr", "LowerTE"),
)


def is_known(name: str) -> bool:
    return known_passes.is_known(name, registries, (*_REWRITES, *_TIR_OPTIMIZATIONS, *_UNLISTED))


def is_optional(name: str, graph: Graph, options: Options) -> bool:
    if name == "SimplifyInference":
        return not any(node.op in _EXPANDED_OPS for node in graph.order)
    if name == "FoldConstant":
        return not _needs_folding(graph)
    added: Any = options.config.get("tir.add_lower_pass", ())
    return name in (*_REWRITES, *_TIR_OPTIMIZATIONS, *(each.info.name for _, each in added))


def _needs_folding(graph: Graph) -> bool:
    """Unfused, a dynamic op's shape function rejects a scalar's shape unless that was folded."""
    return any(
        isinstance(operand := graph.nodes[i].type, TensorType) and operand.shape == ()
        for node in graph.order
        if node.kind == "op"
        and any(isinstance(t, TensorType) and not t.is_static for t in leaf_types(node.type))
        for i in node.inputs
    )


def without(options: Options, names: Collection[str]) -> Options:
    config = {key: value for name in names for key, value in _BY_CONFIG.get(name, {}).items()}
    disabled = (*options.disabled_pass, *(name for name in names if name not in _BY_CONFIG))
    return replace(
        options, config={**options.config, **config}, disabled_pass=tuple(dict.fromkeys(disabled))
    )


def shorter_pipelines(options: Options) -> list[tuple[str, Options]]:
    return []


def unoptimized(options: Options) -> Options | None:
    return None


def as_written(graph: Graph, options: Options) -> list[Options]:
    """The generic definitions share no code with a CPU's, but a few ops have none."""
    host = host_target()
    targets = (f"{host} -keys=generic", host) if tvm.runtime.enabled("llvm") else ("c", "c")
    names = [n for n in (*_REWRITES, *_TIR_OPTIMIZATIONS) if is_optional(n, graph, options)]
    helpful = ("QnnLegalize", "Legalize", "FoldConstant", "tir.Simplify", "tir.NarrowDataType")
    level = 2 if _needs_folding(graph) else 1
    fewer = [name for name in names if name not in helpful]
    return [
        without(Options(targets[0], level, unscheduled=True), names),
        without(Options(targets[1], level, unscheduled=True), fewer),
    ]
