"""Trials: building and running a subgraph, and comparing its outputs with the reference's."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from relay_explorer.build import failure_location
from relay_explorer.build.builder import Build, Builder
from relay_explorer.build.fork_runner import ForkRunner, check_timeout
from relay_explorer.build.inputs import Inputs
from relay_explorer.debug.overlap import Overlap
from relay_explorer.debug.search_builder import Result, RunJob, SearchBuilder, Send
from relay_explorer.debug.subgraphs import Subgraph, Values
from relay_explorer.debug.tolerance import Difference, Tolerance
from relay_explorer.dialects.remote import UNREACHABLE
from relay_explorer.errors import BuildError, ExplorerError, RunError
from relay_explorer.graph import partitions
from relay_explorer.graph.nodes import Graph
from relay_explorer.graph.plan import Options
from relay_explorer.graph.source_model import SourceRun
from relay_explorer.graph.types import leaf_types
from relay_explorer.session import Session

Kind = Literal["ok", "mismatch", "build-error", "crash", "timeout"]

_log = logging.getLogger(__name__)
_HOST_SECONDS = 600  # a short timeout is meant for the backend, not for the reference
_UPLOAD_SECONDS = 5
_VARIABLE_TEXT = re.compile(r"\[.*\]|\(.*\)|\{.*\}|0x\w+|\d+|/\S+")


@dataclass(frozen=True, eq=False)
class Trial:
    """The outcome for one subgraph. `differences` has one entry for each output, if it ran.

    `executor` is the plan's, if the build got that far. `reason` is the cause of an error or crash.
    `stored` has the values that were read from its buffers as it ran, if any were.
    An `unfinished` run has only those.
    """

    subgraph: Subgraph
    kind: Kind
    stage: str = ""
    message: str = ""
    details: str = ""
    actual: list[np.ndarray] | None = None
    differences: list[Difference] = field(default_factory=list)
    executor: str = ""
    reason: str = ""
    options: Options | None = None
    build: Build | None = None
    stored: dict[str, np.ndarray] | None = None
    out_of_memory: bool = False
    unfinished: bool = False

    @property
    def signature(self) -> tuple[str, ...]:
        """Equal for two trials that fail the same way: sizes, names and lists of ops may differ."""
        return self.kind, self.stage, _VARIABLE_TEXT.sub("", self.reason)[:160]


class _TrialForkRunner(ForkRunner):
    """Has its own timeout, but is cancelled with the session."""

    def __init__(self, runner: TrialRunner) -> None:
        super().__init__(None)
        self._trial_runner = runner

    def raise_if_cancelled(self, since: int, what: str, error: type[ExplorerError]) -> None:
        self._trial_runner.raise_if_cancelled()
        if self._trial_runner.overlap.abandoned:
            raise error(f"{what} is no longer needed.", ending="cancelled")

    def waiting(self) -> AbstractContextManager[None]:
        return self._trial_runner.overlap.waiting()


class TrialRunner:
    """For one comparison or one bisection of `graph`. `timeout` is for each build or run."""

    def __init__(
        self,
        session: Session,
        what: str,
        tolerance: Tolerance,
        timeout: float | None,
        report: Callable[[str], None],
    ) -> None:
        check_timeout(timeout, ExplorerError)
        self.session, self.state = session, session.state
        self.graph, self.options = self.state.graph, self.state.options
        self.tolerance, self.report = tolerance, report
        self.timeout = timeout or session.timeout
        self.builds = 0
        self.host_values: dict[Hashable, Values] = self.state.results.setdefault("host values", {})
        """The host's values, cached across comparisons and bisections."""
        self.code: Hashable = None
        """What the codegens made of the first trial: the build's digest, or how it failed."""
        self.slowest = 0.0
        """The seconds of the longest build or trial that finished."""
        self.raise_if_cancelled = session.cancellation_check(what, RunError)
        self.overlap = Overlap()
        self._forks = _TrialForkRunner(self)
        self._builder = SearchBuilder(session.dialect, self._forks, lambda _: None)
        self._references = SearchBuilder(session.dialect, _TrialForkRunner(self), lambda _: None)
        self._last_reference: Build | None = None
        if not self.graph.partitions and (plan := session.known_plan(self.graph, self.options)):
            self._builder.adopt(self.graph, self.options, plan)

    def user_code(self, options: Options) -> str:
        """What TVM may call in a build, beside the options."""
        return self._builder.environment(options).user_code

    def on_host(self, graph: Graph, inputs: Inputs) -> list[np.ndarray]:
        """Runs locally, so that the reference survives a remote device's crash."""
        options = self.options
        if options.remote is not None:
            host = self.session.dialect.compiler.portable_options(options).target
            options = replace(options, target=host, remote=None)
        return self._run(self._builder, self._build(self._builder, graph, options), inputs)

    def watch(self, graph: Graph, options: Options) -> failure_location.Watched:
        """The passes of a plain build, and the one that it fails in."""
        self._begin("listing the passes")
        dialect = self.session.dialect
        return failure_location.watch_build(dialect, self._forks, graph, options, fresh=True)

    def run_source(self, run: Callable[[], SourceRun], name: str) -> SourceRun:
        """In a child. Like `evaluate`, it may overlap with a trial."""
        forks = _TrialForkRunner(self)
        return forks.run(lambda _: run(), f"Running {name}", RunError, timeout=self.session.timeout)

    def evaluate(self, graph: Graph, options: Options, inputs: Inputs) -> list[np.ndarray]:
        """Computes reference values, which is no trial, and may overlap with one."""
        last = self._last_reference  # a builder keeps none if TVM may call the user's code
        if last is None or last.graph is not graph or last.options is not options:
            last = self._last_reference = self._build(self._references, graph, options)
        return self._run(self._references, last, inputs)

    def _build(self, builder: Builder, graph: Graph, options: Options) -> Build:
        builder.runner.timeout = self.timeout and max(self.timeout, _HOST_SECONDS)
        build = builder.build(graph, options)
        self.slowest = max(self.slowest, build.report.seconds)
        return build

    def _run(self, builder: Builder, build: Build, inputs: Inputs) -> list[np.ndarray]:
        return builder.run(build, [inputs[node.id] for node in build.graph.inputs])

    def attempt(
        self,
        subgraph: Subgraph,
        source: Graph,
        about: str,
        options: Options | None = None,
    ) -> Trial:
        """`source` is the graph that the subgraph was cut from. `options` default to the user's."""
        self._begin(about)
        subgraph = replace(subgraph, graph=self.session.checked(source, subgraph.graph))
        started, stage, executor = time.monotonic(), "build", ""
        options = given = options or self.options
        build = None
        if options.remote is not None:
            options = replace(options, remote=replace(options.remote, timeout=self.timeout))
        try:
            build = self._builder.build(subgraph.graph, options)
            executor, self.slowest = build.plan.executor, max(self.slowest, build.report.seconds)
            if build.plan.problem is not None:
                raise build.plan.problem
            stage, self.code = "run", self.code or build.plan.digest
            if self.timeout and options.remote is not None and options.remote.opener is None:
                # The server must be the one to end a hang, or it stays busy with it.
                self._forks.timeout += options.remote.patience + _UPLOAD_SECONDS
            inputs = [subgraph.inputs[node.id] for node in subgraph.graph.inputs]
            actual = self._builder.run(build, inputs)
        except ExplorerError as failure:
            cannot_run_here = stage == "build" and not isinstance(failure, BuildError)
            if cannot_run_here or failure.ending in ("cancelled", UNREACHABLE):
                raise
            failed = _failed(subgraph, stage, failure)
            self.code = self.code or failed.signature
            return replace(failed, executor=executor, options=given, build=build)
        self.slowest = max(self.slowest, time.monotonic() - started)
        trial = Trial(subgraph, "ok", actual=actual, executor=executor, options=given, build=build)
        return self.compared(trial)

    def run_once(
        self, graph: Graph, options: Options, about: str, job: RunJob[Result], receive: Send
    ) -> Result:
        """A trial whose run is `job`. See `SearchBuilder.run_once`."""
        self._begin(about)
        return self._builder.run_once(graph, options, job, receive)

    def _begin(self, about: str) -> None:
        self.builds += 1
        self.report(f"{about} · build {self.builds}")
        self._forks.timeout = self.timeout

    def compared(self, trial: Trial) -> Trial:
        """A trial that ran, judged by what its subgraph expects."""
        subgraph = trial.subgraph
        if subgraph.expected is None or trial.actual is None:
            return trial
        dtypes = {i: _dtypes(subgraph.graph, i) for i in {o.partition for o in subgraph.outputs}}
        slacks = subgraph.slack or [np.zeros(())] * len(subgraph.outputs)
        differences = [
            self.tolerance.difference(array, expected, dtypes[output.partition], slack)
            for array, expected, output, slack in zip(
                trial.actual, subgraph.expected, subgraph.outputs, slacks, strict=True
            )
        ]
        wrong = next((difference for difference in differences if not difference.ok), None)
        if wrong is None:
            return replace(trial, kind="ok", stage="", message="", differences=differences)
        message = f"{wrong}."
        return replace(
            trial, kind="mismatch", stage="run", message=message, differences=differences
        )


def _failed(subgraph: Subgraph, stage: str, failure: ExplorerError) -> Trial:
    kind: Kind = "build-error" if stage == "build" else "crash"
    if failure.ending is not None:
        kind = "timeout" if failure.ending == "timeout" else "crash"
    message = str(failure).partition("\n")[0]
    reason = "" if kind == "timeout" else (failure.reason or message).partition("\n")[0]
    trial = Trial(subgraph, kind, stage, message, failure.details, reason=reason)
    return replace(trial, out_of_memory=failure.out_of_memory)


def _dtypes(graph: Graph, function_id: str) -> Sequence[str]:
    inside = partitions.members(graph, graph.nodes[function_id])
    return [getattr(leaf, "dtype", "") for node in inside for leaf in leaf_types(node.type)]
