"""Finds the pass and the ops at which a build fails, by building again with parts left out.

TVM's errors name neither. A build that works pays nothing for this.
"""

import logging
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from relay_explorer.build.build_context import ChildBuildContext
from relay_explorer.build.fork_runner import ForkRunner
from relay_explorer.build.temp_folder import TempFolder
from relay_explorer.dialects.protocol import Dialect
from relay_explorer.dialects.protocol.passes import RunningPass
from relay_explorer.errors import BuildError, ExplorerError
from relay_explorer.graph import control_flow, isolation
from relay_explorer.graph.bisection_search import minimize
from relay_explorer.graph.edits.calls import Call
from relay_explorer.graph.nodes import Graph
from relay_explorer.graph.plan import FUSING, Options, Pattern, Step

_log = logging.getLogger(__name__)
_SECONDS = 60  # after this long the error is worth more than its location
_FAILED = "The build failed"
_HEAVY = (Pattern.reduction, Pattern.output_fusable, Pattern.opaque)


@dataclass
class Watched:
    """The `passes` that a build started, and its `failure`, with the `culprit` that was running."""

    passes: list[RunningPass] = field(default_factory=list)
    failure: ExplorerError | None = None
    culprit: RunningPass | None = None

    @property
    def signature(self) -> tuple[object, ...] | None:
        if self.failure is None:
            return None
        return self.failure.ending, self.culprit and self.culprit.name


class _Enough(Exception):
    """Ends a build, or a search, of which the rest would tell nothing."""


def watch_build(
    dialect: Dialect,
    runner: ForkRunner,
    graph: Graph,
    options: Options,
    *,
    fresh: bool = False,
    until: RunningPass | None = None,
) -> Watched:
    """Builds, and keeps only what happened. With `until`, it stops after that graph pass."""
    watched, folder = Watched(), TempFolder()
    folder.keep_for(watched)
    fresh = fresh or bool(options.instruments or dialect.compiler.environment(options).user_code)
    running: dict[int, RunningPass | None] = {}  # by process, as kernels compile in several

    def job(report: Callable[[Any], None]) -> None:
        dialect.passes.watch(lambda current: report((os.getpid(), current)))
        context = ChildBuildContext(folder.path, fresh, lambda _: None)
        dialect.compiler.build(graph, options, context)

    def note(event: Any) -> None:
        process, current = event
        if current is not None and current.name == "InferType" and watched.passes:
            current = watched.passes[-1]  # which left the module ill-typed, if this fails
        elif current is not None:
            if until is not None and not until.on_tir and watched.passes[-1:] == [until]:
                raise _Enough
            watched.passes.append(current)
        running[process] = current

    try:
        runner.run(job, "The build", BuildError, on_progress=note)
    except _Enough:
        pass
    except ExplorerError as failure:
        if failure.ending == "cancelled":
            raise
        watched.failure, watched.culprit = failure, next(filter(None, running.values()), None)
    return watched


def main_op(units: isolation.Units, chosen: Sequence[str]) -> str:
    """Of units that fail together, the op to name: the user's own kernel, or else the last."""
    own = (i for i in units.ops(chosen) if units.graph.nodes[i].op.startswith("call_tir"))
    return next(own, None) or units.last_op(chosen)


def kernel_op(step: Step, ids: Sequence[str]) -> str | None:
    """Of these ops, the one that a fused kernel is built around, if it has a reduction or such."""
    own = [part for part in step.parts if not set(part.nodes).isdisjoint(ids)]
    heavy = [part for part in own if part.pattern in _HEAVY]
    main = max(heavy, key=lambda part: part.pattern == Pattern.output_fusable, default=None)
    return main and next(i for i in reversed(main.nodes) if i in ids)


def options_call(old: Options, new: Options) -> Call:
    """The call of `set_options` that turns `old` into `new`."""
    changed = {f.name: getattr(new, f.name) for f in fields(new)}
    changed = {name: value for name, value in changed.items() if value != getattr(old, name)}
    if "pipeline" in changed and new.pipeline is None:
        changed["pipeline"] = FUSING  # None would leave it as it is
    return Call(
        "set_options", (), {k: list(v) if type(v) is tuple else v for k, v in changed.items()}
    )


def locate(
    failure: BuildError,
    dialect: Dialect,
    runner: ForkRunner,
    graph: Graph,
    options: Options,
    typed: Callable[[Graph, Graph], Graph],
) -> None:
    """Adds the pass, the node and a way round to `failure`, as far as they can be found."""
    known = failure.node is not None and not failure.details  # refused before TVM ran
    if known or graph.errors or failure.needs or failure.ending in ("timeout", "cancelled"):
        return
    whole = watch_build(dialect, runner, graph, options)
    if whole.failure is None or (whole.culprit is None and (graph.partitions or failure.node)):
        return
    deadline, smallest, advice = time.monotonic() + _SECONDS, graph, ""
    ops: list[str] = []
    # A build whose shortcuts fail starts again without them, and may get past the pass at first.
    until = whole.culprit if whole.culprit and whole.passes.count(whole.culprit) == 1 else None

    def fails(cut: Graph) -> bool:
        nonlocal smallest
        if time.monotonic() > deadline:
            raise _Enough
        cut = typed(cut, graph)
        watched = watch_build(dialect, runner, cut, options, until=until)
        same = not cut.errors and watched.signature == whole.signature
        smallest = cut if same else smallest
        return same

    def narrow(units: isolation.Units) -> None:
        nonlocal ops
        chosen = minimize(units.ids, lambda some: fails(units.cut(some)[0]))
        ops, failure.node = units.ops(chosen), main_op(units, chosen)
        node = control_flow.last(smallest)
        fails_inside = node and any(map(fails, control_flow.without(smallest, node)))
        if fails_inside and (inner := isolation.Units(smallest)).ids:
            narrow(inner)

    try:
        units = isolation.Units(graph)
        no_op = isolation.isolate(graph, [graph.inputs[0].id], ()) if graph.inputs else None
        if failure.node is None and units.ids and not (no_op and fails(no_op)):
            narrow(units)
    except (_Enough, ExplorerError) as problem:
        if getattr(problem, "ending", None) == "cancelled":
            raise
        _log.info("The op at which the build fails was not found: %r", problem)
    if whole.culprit is not None:
        failure.pass_name = name = whole.culprit.name
        if dialect.passes.is_optional(name, graph, options):
            other = dialect.passes.without(options, [name])
            if watch_build(dialect, runner, smallest, other).failure is None:
                advice = f"\nA way round: {options_call(options, other).python()}"
    _reword(failure, graph, ops, advice)


def _reword(failure: BuildError, graph: Graph, ops: list[str], advice: str) -> None:
    places = [f"in {failure.pass_name}"] if failure.pass_name else []
    if ops and failure.node is not None:
        layer = graph.nodes[failure.node].layer
        places.append(f"at {isolation.named(graph, ops)}" + f" of layer {layer}" * bool(layer))
    if failure.node is not None and failure.node in graph.nodes:
        failure.layer = graph.nodes[failure.node].layer or None
    if not places:
        return
    message, where = str(failure), ", ".join(places)
    if message.startswith(f"{_FAILED}:"):
        failure.args = (f"{_FAILED} {where}{message.removeprefix(_FAILED)}{advice}",)
    else:
        failure.args = (f"{message}\nThat was {where}.{advice}",)
