"""Which of a Relax build's passes can be switched off, and how."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import tvm
from tvm import relax

from relay_explorer.dialects.common import known_passes, pass_watch
from relay_explorer.dialects.common.cache_key import is_plain_llvm
from relay_explorer.dialects.protocol.child import in_child
from relay_explorer.dialects.protocol.passes import RunningPass
from relay_explorer.dialects.relax.build import portable_options, reference_kernels
from relay_explorer.dialects.relax.build.options import make_target
from relay_explorer.dialects.relax.internals import registries, tir_pipeline
from relay_explorer.graph.nodes import Graph
from relay_explorer.graph.plan import Options

_REWRITES = (
    *("FoldConstant", "FuseOps", "FuseTIR", "RewriteDataflowReshape", "StaticPlanBlockMemory"),
)
_TIR_OPTIMIZATIONS = (
    *("tirx.NarrowDataType", "s_tir.LoopPartition", "tirx.VectorizeLoop", "tirx.StorageRewrite"),
    *("s_tir.HoistIfThenElse", "tirx.UnrollLoop", "s_tir.RenormalizeSplitPattern"),
    *("s_tir.StmtSimplify", "tirx.StmtSimplify", "tirx.RemoveNoOp", "s_tir.RewriteUnsafeSelect"),
    "tirx.CommonSubexprElim",
)
_NEEDED = (
    *("RunCodegen", "LambdaLift", "DispatchSampling", "DispatchSortScan", "LegalizeOps"),
    *("AnnotateTIROpPattern", "ToNonDataflow", "RemovePurityChecking", "CallTIRRewrite"),
    *("LowerAllocTensor", "KillAfterLastUse", "LowerRuntimeBuiltin", "ComputePrimValue"),
    *("VMShapeLower", "AttachGlobalSymbol", "ApplyDefaultSchedule", "MetaScheduleApplyDatabase"),
)


@in_child
def watch(listener: Callable[[RunningPass | None], None]) -> None:
    pass_watch.watch(listener, tir_pipeline.registered_names())


def is_known(name: str) -> bool:
    listed = (*_NEEDED, *_TIR_OPTIMIZATIONS, *dir(relax.transform))
    return known_passes.is_known(name, registries, listed)


def is_optional(name: str, graph: Graph, options: Options) -> bool:
    """A pass that TVM's own pipelines do not have is the user's."""
    if name.startswith(("tirx.", "s_tir.")):
        return name in _TIR_OPTIMIZATIONS
    if name in pass_watch.SCHEDULING and options.pipeline is not None:
        return "gpu" not in make_target(options).keys  # a GPU cannot run plain loops
    return name not in _NEEDED


def without(options: Options, names: Collection[str]) -> Options:
    # Vector loops must still be turned into plain ones, and fused groups into kernels.
    config = {"tirx.disable_vectorize": True} if "tirx.VectorizeLoop" in names else {}
    disabled = [*options.disabled_pass, *["FuseOps"] * ("FuseTIR" in names)]
    disabled += (name for name in names if name != "tirx.VectorizeLoop")
    return replace(
        options, config={**options.config, **config}, disabled_pass=tuple(dict.fromkeys(disabled))
    )


def unoptimized(options: Options) -> Options | None:
    return replace(options, unoptimized=True) if is_plain_llvm(make_target(options)) else None


def shorter_pipelines(options: Options) -> list[tuple[str, Options]]:
    if not isinstance(options.pipeline, list | tuple | tvm.transform.Sequential):
        return []
    passes = _flattened(options.pipeline)
    names = ["", *(str(each.info.name) for each in passes)]
    return [(name, replace(options, pipeline=passes[:count])) for count, name in enumerate(names)]


def _flattened(passes: Any) -> list[Any]:
    if isinstance(passes, tvm.transform.Sequential):
        passes = list(passes.passes)
    if not isinstance(passes, list | tuple):
        return [passes]
    return [each for part in passes for each in _flattened(part)]


def as_written(graph: Graph, options: Options) -> list[Options]:
    plain = portable_options(Options(entry=options.entry, unscheduled=True))
    bare = without(reference_kernels.unoptimized(plain), (*_REWRITES, *_TIR_OPTIMIZATIONS))
    return [bare, without(plain, ["FuseTIR"])]
