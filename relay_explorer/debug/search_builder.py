"""The builder of one search, which runs the model once and then makes many small builds."""

import tempfile
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from relay_explorer.build.build_context import CacheUse, ChildBuildContext
from relay_explorer.build.builder import Build, Builder, refuse_unbuildable
from relay_explorer.build.fork_runner import ForkRunner, Progress
from relay_explorer.build.temp_folder import TempFolder
from relay_explorer.build.weights import Weights
from relay_explorer.dialects.protocol import Dialect
from relay_explorer.dialects.protocol.compiler import Environment
from relay_explorer.errors import RunError
from relay_explorer.graph.nodes import Graph
from relay_explorer.graph.placeholders import refuse_prebuilt
from relay_explorer.graph.plan import Options, Plan, Report

Result = TypeVar("Result")
Send = Callable[[Any], None]
RunJob = Callable[[Plan, Mapping[str, np.ndarray], Send], Result]


class SearchBuilder(Builder):
    """Reads TVM's state once for each target, since that takes a third as long as a small build.

    A cell may change that state during a search. So only the first build tells other builders what
    its kernels were lowered to.
    """

    def __init__(self, dialect: Dialect, runner: ForkRunner, progress: Progress) -> None:
        super().__init__(dialect, runner, progress)
        self._environments: dict[str, Environment] = {}
        self._own_entries: dict[str, dict[str, str]] = {}

    def environment(self, options: Options) -> Environment:
        if (target := str(options.target)) not in self._environments:
            self._environments[target] = super().environment(options)
        return self._environments[target]

    def known_entries(self, stamp: str) -> MutableMapping[str, str]:
        shared, is_first = super().known_entries(stamp), not self._own_entries
        own = self._own_entries.setdefault(stamp, {})
        return shared if is_first else ChainMap(own, shared)

    def run_once(
        self, graph: Graph, options: Options, job: RunJob[Result], receive: Send
    ) -> Result:
        """Calls `job` in a child, with a plan and its weights, even before all kernels are ready.

        `receive` gets the `Build`, which may not run again, and what the build and the job send.
        """
        environment, known = self.environment(options), self.known_plan(graph, options)
        if known and known.reusable:
            receive(build := self.build(graph, options))
            if build.plan.problem is not None:
                raise build.plan.problem.with_traceback(None)
            run = partial(job, build.plan, self.weights(build))
            return self.runner.run(run, "The run", RunError, on_progress=receive)
        refuse_unbuildable(graph)
        refuse_prebuilt(graph)
        fresh = bool(environment.user_code or options.instruments)
        temp, entries = TempFolder(), self.known_entries(environment.stamp)

        def build_and_run(send: Send) -> Result:
            tempfile.tempdir = str(temp.path)  # a compile that is ended would leave its files
            context = ChildBuildContext(temp.path, fresh, send, known=entries, runs_next=True)
            plan = self.dialect.compiler.build(graph, options, context)
            if plan.problem is not None:
                raise plan.problem
            send(plan)
            result = job(plan, Weights().of(plan.recipes, graph), send)
            context.finish()
            return result

        def on_message(message: Any) -> None:
            if isinstance(message, CacheUse):
                entries.update(message.repeatable)
            elif isinstance(message, Plan):
                receive(Build(graph, options, message, Report(0.0, (), ()), None))
            else:
                receive(message)

        temp.keep_for(build_and_run)
        return self.runner.run(build_and_run, "The run", RunError, on_progress=on_message)
