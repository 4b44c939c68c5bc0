"""Reports each pass of a build as it starts and ends, so that a crash leaves its name behind."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

import tvm

from relay_explorer.dialects.protocol.child import in_child
from relay_explorer.dialects.protocol.passes import RunningPass
from relay_explorer.graph.plan import Options

Listener = Callable[[RunningPass | None], None]

# These only run other passes, which are the ones to name.
_SEQUENCES = (
    *("sequential", "_pipeline", "f_zero_pipeline"),
    *("FoldScaleAxis", "qnn.Legalize", "LowerTE"),
)
SCHEDULING = ("ApplyDefaultSchedule", "MetaScheduleApplyDatabase")
"""Passes of a Relax pipeline that change only kernels."""
_LOWERING = "LowerTensorExpr"  # it schedules each of Relay's kernels, and runs TIR passes on it
_listeners: list[Listener] = []
_wrappers: list[str] = []


@in_child
def watch(listener: Listener, wrappers: Collection[str] = ()) -> None:
    """`wrappers` are more passes that only run others."""
    _wrappers.extend(wrappers)
    _listeners.append(listener)


def instruments(options: Options) -> list[Any]:
    """For a new PassContext. There are none outside a search."""
    pipeline = getattr(options.pipeline, "info", None)
    wrapper = [*_wrappers, *([str(pipeline.name)] if pipeline else [])]
    watchers = [_instrument(listener, wrapper) for listener in _listeners]
    return [*watchers, _skipping(options.skipped_pass)] if options.skipped_pass else watchers


def _skipping(names: Collection[str]) -> Any:
    @tvm.ir.instrument.pass_instrument
    class Skip:
        def should_run(self, module: tvm.IRModule, info: Any) -> bool:
            return str(info.name) not in names

    return Skip()


def _instrument(listener: Listener, wrapper: Collection[str]) -> Any:
    """The passes inside the `wrapper`, which is the user's pipeline, are the ones to name."""
    running: list[str] = []
    runs: Counter[str] = Counter()
    lowering: list[RunningPass] = []

    @tvm.ir.instrument.pass_instrument
    class Watch:
        def enter_pass_ctx(self) -> None:
            listener(None)

        def run_before_pass(self, module: tvm.IRModule, info: Any) -> None:
            name = str(info.name)
            if name in _SEQUENCES or name in wrapper:
                return
            if not running:
                runs[name] += 1
                on_tir = all(type(f).__name__ == "PrimFunc" for f in module.functions.values())
                on_tir = on_tir or name in SCHEDULING
                if name == _LOWERING:
                    lowering.append(RunningPass(name, runs[name], on_tir=True, wraps=True))
                    return listener(lowering[-1])
                if on_tir or not lowering:
                    listener(RunningPass(name, runs[name], on_tir, schedules=name in SCHEDULING))
            running.append(name)

        def run_after_pass(self, module: tvm.IRModule, info: Any) -> None:
            name = str(info.name)
            if name in running:  # a pass inside it may have raised an error that was caught
                while running.pop() != name:
                    pass
                if not running:
                    listener(lowering[-1] if lowering else None)
            elif name == _LOWERING and lowering:
                lowering.pop()
                listener(None)

    return Watch()
