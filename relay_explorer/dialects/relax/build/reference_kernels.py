"""Kernels of the module as written or of a trial, which run so rarely that compiling is most of
their cost.

They get LLVM's opt level 0. That is too slow for a kernel with much to do, so such a one is
optimized. Neither changes the order of any sum.
"""

import logging
import math
from dataclasses import replace
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir

from relay_explorer.dialects.relax.build.kernels import ENTRY
from relay_explorer.dialects.relax.build.options import make_target
from relay_explorer.graph.plan import Options

_log = logging.getLogger(__name__)
_UNOPTIMIZED = " -opt-level=0"
_TVMS_PASSES = ("tirx.", "s_tir.", "sequential", "_pipeline")
_MANY_ITERATIONS = 1 << 21  # unoptimized, a few calls then take as long as optimizing would


def unoptimized(options: Options) -> Options:
    is_llvm = str(options.target).startswith("llvm")
    return replace(options, target=f"{options.target}{_UNOPTIMIZED}") if is_llvm else options


def is_reference(options: Options) -> bool:
    target = options.target
    return options.unscheduled and isinstance(target, str) and target.endswith(_UNOPTIMIZED)


def _optimized(options: Options) -> Options:
    """Level 3 would unroll loops, which takes longer than it saves."""
    return replace(options, target=str(options.target).replace(_UNOPTIMIZED, " -opt-level=2"))


def only_tvms_passes() -> Any:
    """An instrument for lowering: the user's TIR passes are among the suspects."""

    @tvm.ir.instrument.pass_instrument
    class OnlyTvms:
        def should_run(self, module: tvm.IRModule, info: Any) -> bool:
            return str(info.name).startswith(_TVMS_PASSES)

    return OnlyTvms()


def prepared(kernel: tvm.IRModule, options: Options, is_own: bool) -> tuple[tvm.IRModule, Options]:
    """What to compile. The user's own PrimFunc keeps its loops, whose axes may be mislabelled."""
    if not is_reference(options):
        return kernel, for_trial(kernel, options)
    if is_own:
        return kernel, _optimized(options)
    iterations = _iterations(kernel[ENTRY].body)
    if iterations < math.inf:  # the types settle its arguments, and the checks are most of its code
        options = replace(options, config={**options.config, "tirx.disable_assert": True})
    if iterations < _MANY_ITERATIONS:
        return kernel, options
    return _interleaved(kernel), _optimized(options)


def for_trial(module: tvm.IRModule, options: Options) -> Options:
    """The options to compile this module's kernels with."""
    kernels = (f for f in module.functions.values() if isinstance(f, tvm.tirx.PrimFunc))
    if not options.unoptimized or any(_iterations(f.body) >= _MANY_ITERATIONS for f in kernels):
        return options
    return replace(options, target={**make_target(options).export(), "opt-level": 0})


def _iterations(statement: Any) -> float:
    """Of its longest loop nest. Infinite if a size is not known."""
    counts = [1.0]

    def measure(loop: Any) -> Any:
        is_known = isinstance(loop.extent, tvm.tirx.IntImm)
        counts.append((int(loop.extent) if is_known else math.inf) * _iterations(loop.body))
        return tvm_ffi.WalkResult.SKIP

    tvm_ffi.structural_walk(statement, (tvm.tirx.For, measure), order="pre")
    return max(counts)


def _interleaved(kernel: tvm.IRModule) -> tvm.IRModule:
    """Advances a row of sums together, since one sum alone waits for each of its additions."""
    try:
        schedule = s_tir.Schedule(kernel)
        for block in schedule.get_child_blocks(schedule.get_sblock("root", ENTRY)):
            loops, axes = schedule.get_loops(block), schedule.get(block).iter_vars
            sums = [axis.iter_type == axis.CommReduce for axis in axes]
            first = sums.index(True) if any(sums) else 0
            if first and all(sums[first:]) and len(loops) == len(sums):
                schedule.reorder(*loops[first:], loops[first - 1])
                schedule.decompose_reduction(block, loops[first])
    except Exception:
        _log.info("A kernel of the module as written keeps the order of its loops", exc_info=True)
        return kernel
    return schedule.mod
