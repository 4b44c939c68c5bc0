"""Builds and runs any graph, reusing a recent plan where that is safe."""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from relay_explorer.build import early_kernel
from relay_explorer.build.ahead import BuildAhead
from relay_explorer.build.build_context import CacheUse, ChildBuildContext
from relay_explorer.build.fallback import with_fallback, with_plain_weights
from relay_explorer.build.fork_runner import ForkRunner, Progress
from relay_explorer.build.kernel_cache import KernelCache
from relay_explorer.build.temp_folder import TempFolder
from relay_explorer.build.weights import Weights
from relay_explorer.dialects.protocol import Dialect
from relay_explorer.dialects.protocol.compiler import Environment
from relay_explorer.errors import BuildError, RunError
from relay_explorer.graph.history import changed_constants
from relay_explorer.graph.nodes import Graph
from relay_explorer.graph.placeholders import refuse_opaque_ops, refuse_prebuilt
from relay_explorer.graph.plan import Kernel, Options, Plan, Report

Result = TypeVar("Result")

_log = logging.getLogger(__name__)
_MAX_PLANS = 12
_MAX_STAMPS = 8
# Shared by all explorers: `ChildBuildContext.known` for each recent `Environment.stamp`.
_known_entries: dict[str, dict[str, str]] = {}


@dataclass(frozen=True, eq=False)
class Build:
    """`earlier_digest` is that of the plan which was valid before this build, if there was one."""

    graph: Graph
    options: Options
    plan: Plan
    report: Report
    earlier_digest: str | None


@dataclass(frozen=True, eq=False)
class _CachedPlan:
    graph: Graph
    fingerprint: str
    plan: Plan
    stamp: str = ""

    def is_valid_for(self, graph: Graph, fingerprint: str) -> bool:
        changed = changed_constants(self.graph, graph) if fingerprint == self.fingerprint else None
        try:
            return changed is not None and self.plan.recipes.allow(graph, changed)
        except Exception:
            _log.warning("A guard failed, so the build is not replayed", exc_info=True)
            return False


class Builder:
    def __init__(self, dialect: Dialect, runner: ForkRunner, progress: Progress) -> None:
        self.dialect, self.runner, self.progress = dialect, runner, progress
        self._recent: list[_CachedPlan] = []
        self._adopted: list[_CachedPlan] = []
        self._memory: dict[Any, Any] = {}
        self._memory_stamp = ""
        self._weights = Weights()
        self._sources = weakref.WeakKeyDictionary[Plan, dict[tuple[str, ...], str]]()
        self._entries = weakref.WeakKeyDictionary[Plan, set[str]]()
        self._shortcuts = True
        self._building = threading.Lock()
        self._ahead: tuple[BuildAhead, Builder] | None = None

    def adopt(self, graph: Graph, options: Options, plan: Plan) -> None:
        """Registers a plan that was built elsewhere for this graph and these options."""
        self._adopted.append(_CachedPlan(graph, self.dialect.compiler.fingerprint(options), plan))

    def _is_adopted(self, graph: Graph, options: Options) -> bool:
        fingerprint = self.dialect.compiler.fingerprint
        return any(each.is_valid_for(graph, fingerprint(options)) for each in self._adopted)

    def drop_shortcuts(self, wrong: Plan) -> None:
        """Evicts the kernels of a plan that proved wrong. All later builds are plain."""
        with self._building:
            self._shortcuts = False
            self._forget()
            store = KernelCache()
            for key in self._entries.pop(wrong, ()):
                store.evict(key)

    def memory(self, environment: Environment) -> dict[Any, Any] | None:
        """What builds in this environment have kept for later ones. None if shortcuts are off."""
        with self._building:
            kept = self._memory if self._memory_stamp == environment.stamp else {}
            return kept if self._shortcuts else None

    def _forget(self) -> None:
        self._drop_ahead()
        self._recent, self._memory = [], {}
        _known_entries.clear()

    def known_plan(self, graph: Graph, options: Options) -> Plan | None:
        """A cached plan that is valid for this graph, if any. Never builds."""
        return self._known_plan(graph, options, self._environment_once(options))

    def _environment_once(self, options: Options) -> Callable[[], Environment]:
        """Reading it is most of the cost of finding a cached plan."""
        return cache(lambda: self.environment(options))

    def environment(self, options: Options) -> Environment:
        return self.dialect.compiler.environment(options)

    def known_entries(self, stamp: str) -> MutableMapping[str, str]:
        known = _known_entries[stamp] = _known_entries.pop(stamp, {})
        for outdated in list(_known_entries)[:-_MAX_STAMPS]:
            _known_entries.pop(outdated, None)
        return known

    def _known_plan(
        self, graph: Graph, options: Options, environment: Callable[[], Environment]
    ) -> Plan | None:
        fingerprint = self.dialect.compiler.fingerprint(options)
        recent = (c for c in self._recent if c.is_valid_for(graph, fingerprint))
        current = (c for c in recent if c.stamp == environment().stamp)
        adopted = (c for c in self._adopted if c.is_valid_for(graph, fingerprint))
        return next((c.plan for c in chain(current, adopted)), None)

    def build(
        self, graph: Graph, options: Options, *, fresh: bool = False, to_read: bool = False
    ) -> Build:
        """A known plan that cannot be trusted to run is rebuilt, unless it is only `to_read`."""
        if not (to_read and self._is_adopted(graph, options)):
            refuse_unbuildable(graph)
        started, since = time.perf_counter(), self.runner.cancellations
        with self._building:
            self.runner.raise_if_cancelled(since, "The build", BuildError)
            environment = self._environment_once(options)
            earlier = self._known_plan(graph, options, environment)
            plan = None if fresh else earlier
            if fresh or not (self._is_ahead(graph, options) or (plan and to_read)):
                self._drop_ahead()
            compiled: tuple[str, ...] = ()
            if plan is None or not (to_read or _can_run_again(plan)):
                refuse_prebuilt(graph)
                fingerprint = self.dialect.compiler.fingerprint(options)
                plan = self._plan_built_ahead(graph, options, environment, since)
                plan = plan or self._make_plan(graph, options, fresh, environment(), since)
                compiled = plan.compiled
                if fresh:  # or a weight edit would go back to the plan that this one replaces
                    self._recent = [
                        c for c in self._recent if not c.is_valid_for(graph, fingerprint)
                    ]
                cached = _CachedPlan(graph, fingerprint, plan, environment().stamp)
                self._recent = [cached, *self._recent][:_MAX_PLANS]
        reused = tuple(name for name in plan.kernels if name not in compiled)
        report = Report(time.perf_counter() - started, compiled, reused)
        return Build(graph, options, plan, report, earlier.digest if earlier else None)

    def build_ahead(self, graph: Graph, options: Options) -> None:
        """Starts a build that `build` takes over if it is asked for this graph, and else stops.

        Not while another build runs, nor where the user's code may notice a build.
        """
        if not self._building.acquire(blocking=False):
            return
        try:
            if self._is_ahead(graph, options):
                return
            self._drop_ahead()
            if not self._shortcuts or self.environment(options).user_code:
                return
            ahead = BuildAhead(graph, options, self.runner.timeout)
            twin = Builder(self.dialect, ahead.runner, ahead.report)
            twin._memory, twin._memory_stamp = self._memory, self._memory_stamp
            ahead.start(partial(twin.build, graph, options))
            self._ahead = ahead, twin
        finally:
            self._building.release()

    def _is_ahead(self, graph: Graph, options: Options) -> bool:
        return self._ahead is not None and self._ahead[0].is_for(graph, options)

    def _drop_ahead(self) -> None:
        if self._ahead is not None:
            self._ahead[0].stop()
            self._ahead = None

    def _plan_built_ahead(
        self, graph: Graph, options: Options, environment: Callable[[], Environment], since: int
    ) -> Plan | None:
        """It must pass the same checks as any cached plan."""
        if self._ahead is None:
            return None
        (ahead, twin), self._ahead = self._ahead, None
        cancelled = partial(self.runner.raise_if_cancelled, since, "The build", BuildError)
        ahead.wait(self.progress, cancelled)
        plan = twin._known_plan(graph, options, environment)
        if plan is None or not _can_run_again(plan):
            return None
        self._memory, self._memory_stamp = twin._memory, twin._memory_stamp
        self._entries.update(twin._entries)
        return plan

    def _make_plan(
        self, graph: Graph, options: Options, fresh: bool, environment: Environment, since: int
    ) -> Plan:
        if user_code := environment.user_code:
            _log.info("Building without shortcuts, since TVM may call %s", user_code)
        if self._memory_stamp != environment.stamp:
            self._memory, self._memory_stamp = {}, environment.stamp
        self.dialect.compiler.warm_up()
        # The user's instruments must see every pass once, on the real weights.
        calls_user = bool(user_code or options.instruments)
        renews = fresh and not calls_user
        make = partial(self._build_in_child, graph, options, environment, renews, since)
        if fresh or calls_user or not self._shortcuts:
            return make(True)
        return with_fallback(graph, make)

    def _build_in_child(
        self,
        graph: Graph,
        options: Options,
        environment: Environment,
        renews: bool,
        since: int,
        plain: bool,
    ) -> Plan:
        known = self.known_entries(environment.stamp)
        temp, early = TempFolder(), early_kernel.request.get()

        def on_report(report: str | Kernel) -> None:
            if isinstance(report, str):
                self.progress(report)
            elif early is not None:
                early.deliver(report)

        def job(report: Progress) -> tuple[Plan, dict[Any, Any], CacheUse]:
            context = ChildBuildContext(temp.path, plain, report, self._memory, known, renews)
            context.wanted = early.node if early else ""
            return self.dialect.compiler.build(graph, options, context), context.memory, context.use

        try:
            with temp:
                plan, self._memory, use = self.runner.run(
                    job,
                    "The build",
                    BuildError,
                    on_progress=on_report,
                    on_output=print if options.instruments else None,
                    since=since,
                )
        finally:
            self.progress("")
        known.update(use.repeatable)
        if use.found_wrong:
            self._forget()
        if user_code := environment.user_code:
            plan = replace(plan, reusable=False).with_note(f"built plainly, for {user_code}")
        elif not self._shortcuts:
            plan = plan.with_note("built plainly, since verify failed")
        if not plan.reusable:
            plan = replace(plan, digest=temp.digest())
        temp.keep_for(plan)
        self._entries[plan] = set(use.entries.values())
        return plan

    def execute(self, build: Build, job: Callable[[Mapping[str, np.ndarray]], Result]) -> Result:
        """Calls `job` in a child, with the weights that the build runs with."""
        if build.plan.problem is not None:
            raise build.plan.problem.with_traceback(None)
        weights = self.weights(build)
        return self.runner.run(lambda _: job(weights), "The run", RunError)

    def weights(self, build: Build) -> Mapping[str, np.ndarray]:
        def plain_plan() -> Plan:
            if self._shortcuts:
                self.drop_shortcuts(build.plan)
            return self.build(build.graph, build.options).plan

        return with_plain_weights(
            build.plan, lambda plan: self._weights.of(plan.recipes, build.graph), plain_plan
        )

    def run(self, build: Build, inputs: list[np.ndarray]) -> list[np.ndarray]:
        return self.execute(
            build, lambda weights: self.dialect.runtime.run(build.plan, weights, inputs)
        )

    def source(self, build: Build, kernels: list[Kernel], lang: str) -> str:
        cache = self._sources.setdefault(build.plan, {})
        key = (lang, *(kernel.name for kernel in kernels))
        if key not in cache:
            cache[key] = self.runner.run(
                lambda _: self.dialect.compiler.source(build.plan, kernels, lang, build.options),
                f"Generating {lang} source",
                BuildError,
            )
        return cache[key]


def _can_run_again(plan: Plan) -> bool:
    """Not if the user's code took part, a failure may have been fixed, or the files are gone."""
    if not plan.reusable or isinstance(plan.problem, BuildError):
        return False
    return plan.problem is not None or plan.program is None or plan.program.library.exists()


def refuse_unbuildable(graph: Graph) -> None:
    refuse_opaque_ops(graph)
    for node in graph.constants:
        if node.type is None:
            raise BuildError(
                f"{node.id} was missing from the source, and its type is unknown. "
                f"Give it a value with ex.set_constant({node.id!r}, array).",
                node=node.id,
            )
    for node in graph.errors:
        raise BuildError(
            f"{node.id} ({node.op or node.kind}) is ill-typed: {node.error}\n"
            "Fix it with delete, set_attrs or cut.",
            details=node.error,
            node=node.id,
        )
