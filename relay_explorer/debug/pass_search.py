"""Finds what in the build is to blame for a few ops that fail.

From the module as written to the real build lies a row of switches: the target, the user's
executor, pipeline and instruments, each graph pass, the schedules, and each TIR pass. A binary
search finds the first that brings the fault.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Literal

from relay_explorer.build import failure_location
from relay_explorer.build.builder import Build
from relay_explorer.debug.as_written import AsWritten
from relay_explorer.debug.diagnosis import Diagnosis, Remedy
from relay_explorer.debug.trial_runner import Trial
from relay_explorer.errors import shortened
from relay_explorer.graph import isolation
from relay_explorer.graph.edits.calls import Call
from relay_explorer.graph.plan import NOP, Options, Step

_FAILURES = {"build-error": "fails on", "crash": "crashes on", "timeout": "hangs on"}
_SUBJECTS = {
    "instruments": "A pass instrument",
    "pipeline": "The pipeline",
    "executor": "The executor",
}


@dataclass(frozen=True)
class _Switch:
    kind: Literal[
        "target", "executor", "pipeline", "instruments", "graph pass", "schedule", "TIR pass"
    ]
    name: str = ""
    is_own: bool = False
    """Whether it brings in the user's own code."""


class PassSearch:
    """`failing` is a trial with `options`. `model` is the whole model's build, if it has one."""

    def __init__(
        self, written: AsWritten, failing: Trial, options: Options, model: Build | None
    ) -> None:
        self.written, self.failing, self.options, self.model = written, failing, options, model
        self.runner, self.graph = written.runner, written.graph
        self._passes = self.runner.session.dialect.passes
        self._is_tvms = cache(self._passes.is_known)
        self._notes: list[str] = []

    def diagnosis(self, chosen: Sequence[str]) -> Diagnosis:
        """`chosen` are the units of `failing`."""
        switch, trial, units = self._blame(), self.failing, self.written.units
        ops = units.ops(chosen)
        wrong = [
            output.node
            for output, error in zip(trial.subgraph.outputs, trial.differences, strict=False)
            if not error.ok
        ]
        node = units.last_op(wrong[:1]) if wrong else failure_location.main_op(units, chosen)
        if switch and switch.kind == "schedule":
            node = self._replaced_op([node, *ops]) or node
        elif switch and switch.kind == "pipeline":
            switch = replace(switch, name=self._pass_of_pipeline())
        in_graph = switch is not None and switch.kind in ("graph pass", *_SUBJECTS)
        step = None if in_graph else self._step_of(node)
        kernel = None if step is None or step.kernel == NOP else step.kernel
        if step and switch and switch.kind == "schedule" and len({*ops} & {*step.nodes}) > 1:
            node = failure_location.kernel_op(step, ops) or node
            self._notes.append("A schedule is for a whole kernel, so any of its ops may be wrong.")
        steps = {self._step_number(trial.build, i) for i in ops if i in chosen} - {None}
        if step and wrong and len(steps) > 1:
            self._notes.append(
                "It takes several kernels to show, so one may be overwriting another's values."
            )
        whole = [i for i in (units.last_op([unit]) for unit in chosen) if i not in ops]
        if whole:
            self._notes.append(f"{isolation.named(self.graph, whole)} could only be tried whole.")
        return Diagnosis(
            trial,
            "pass" if in_graph else "kernel",
            self._headline(switch, node, kernel),
            tuple(ops),
            node,
            (switch and switch.name) or None,
            self.graph.nodes[node].layer or None,
            kernel,
            self._remedy(switch, node) if switch else None,
            minimal=not whole,
            notes=tuple(self._notes),
            needs=self._user_code(),
            graph=self.graph,
        )

    def _blame(self) -> _Switch | None:
        quicker = (
            self._passes.unoptimized(self.options) if self.failing.kind == "mismatch" else None
        )
        watched = self.runner.watch(self.failing.subgraph.graph, quicker or self.options)
        if self.failing.stage == "build" and (culprit := watched.culprit) and not culprit.wraps:
            return _Switch("TIR pass" if culprit.on_tir else "graph pass", culprit.name)
        passes = {
            each.name: _Switch(
                "TIR pass" if each.on_tir else "graph pass",
                each.name,
                each.schedules or not self._is_tvms(each.name),
            )
            for each in watched.passes
            if self._passes.is_optional(each.name, self.graph, self.options)
        }
        switches = [
            _Switch("target"),
            *[_Switch("executor")] * bool(self.options.executor or self.options.runtime),
            *[_Switch("pipeline")] * (self.options.pipeline is not None),
            *[_Switch("instruments")] * bool(self.options.instruments),
            *(switch for switch in passes.values() if switch.kind == "graph pass"),
            _Switch("schedule", is_own=bool(self.options.tuning or self.graph.replacements)),
            *(switch for switch in passes.values() if switch.kind == "TIR pass"),
        ]
        if quicker is not None:
            count, before = self._first_switch_to_fail(switches, quicker, len(switches) + 1)
            # Otherwise LLVM's optimizer may have a part in it.
            if count <= len(switches) and before is not None and before.kind == "ok":
                return switches[count - 1]
        count, before = self._first_switch_to_fail(switches, self.options, len(switches))
        if before is None:
            self._notes.append("It fails as written too, with no rewrite and no schedule.")
        elif before.kind != "ok":
            self._notes.append(f"With fewer passes it fails in another way. {before.message}")
        else:
            return switches[count - 1]
        return None

    def _first_switch_to_fail(
        self, switches: Sequence[_Switch], options: Options, most: int
    ) -> tuple[int, Trial | None]:
        def attempt(count: int) -> Trial:
            about = f"finding the pass: trying {count} of {len(switches)}"
            return self._attempt(self._options_without(options, switches[count:]), about)

        own = [i for i, switch in enumerate(switches) if switch.is_own]
        return self._first_to_fail(attempt, most, (own[-1] + 1, own[0]) if own else ())

    def _first_to_fail(
        self, attempt: Callable[[int], Trial], most: int, likeliest: Sequence[int] = ()
    ) -> tuple[int, Trial | None]:
        """The least count that brings the fault, or else `most`, and the trial with one fewer."""
        with_first = cache(attempt)

        def fails(count: int) -> bool:
            return with_first(count).signature == self.failing.signature

        low, high = 0, most
        for count in likeliest:
            if low <= count < high:
                low, high = (low, count) if fails(count) else (count + 1, high)
        count = bisect_left(range(most), True, low, high, key=fails)
        return count, with_first(count - 1) if count else None

    def _replaced_op(self, ops: Sequence[str]) -> str | None:
        """The first whose kernel is the user's, if all is well with TVM's own kernels."""
        replaced = (i for i in ops if any(r.is_for([i]) for r in self.graph.replacements))
        return op if (op := next(replaced, None)) and self._passes_unreplaced else None

    @cached_property
    def _passes_unreplaced(self) -> bool:
        plain = self.failing.subgraph.graph.with_replacements(())
        own = replace(self.failing.subgraph, graph=plain)
        return self.runner.attempt(own, plain, "trying TVM's own kernel", self.options).kind == "ok"

    def _pass_of_pipeline(self) -> str:
        """Cuts the pipeline short, to find a pass that cannot be switched off. "" if unknown."""
        shorter = self._passes.shorter_pipelines(self.options)

        def ending_at(index: int) -> Trial:
            about = f"finding the pass: trying {index} of the pipeline's {len(shorter) - 1}"
            return self._attempt(shorter[index][1], about)

        first, before = self._first_to_fail(ending_at, len(shorter))
        is_found = first < len(shorter) and before is not None and before.kind == "ok"
        return shorter[first][0] if is_found else ""

    def _options_without(self, options: Options, switches: Sequence[_Switch]) -> Options:
        kinds = {switch.kind for switch in switches}
        if "target" in kinds:
            return self.written.options
        if "executor" in kinds:
            options = replace(options, executor=None, runtime=None)
        if "pipeline" in kinds:
            options = replace(options, pipeline=None)
        if "instruments" in kinds:
            options = replace(options, instruments=())
        if "schedule" in kinds:
            options = replace(options, unscheduled=True, tuning=())
        off = self._passes.without(options, [switch.name for switch in switches if switch.name])
        # Only a Sequential heeds `disabled_pass`, and the user's code may call a pass directly.
        skipped = (n for n in off.disabled_pass if off.pipeline is not None or not self._is_tvms(n))
        return replace(off, skipped_pass=tuple(skipped))

    def _user_code(self) -> str:
        """What the build ran that no reproducer can hold."""
        options = self.options
        parts = {
            "the pass instruments": options.instruments,
            "the pipeline": options.pipeline is not None and not isinstance(options.pipeline, str),
            "the replaced kernels": self.graph.replacements,
            "the executor and runtime": options.executor or options.runtime,
            "the tuning records": options.tuning,
            "the passes in tir.add_lower_pass": "tir.add_lower_pass" in options.config,
        }
        hook = self.runner.user_code(options)
        return " and ".join(filter(None, [*(name for name in parts if parts[name]), hook]))

    def _attempt(self, options: Options, about: str) -> Trial:
        subgraph = self.failing.subgraph
        if options.unscheduled:
            subgraph = replace(subgraph, graph=subgraph.graph.with_replacements(()))
        return self.runner.attempt(subgraph, subgraph.graph, about, options)

    def _remedy(self, switch: _Switch, node: str) -> Remedy | None:
        """Only one that was seen to work on the failing ops."""
        subgraph, options = self.failing.subgraph, self.options
        choices: list[tuple[str, Any]] = []
        if switch.name and self._passes.is_optional(switch.name, self.graph, options):
            choices = [(f"Switch off {switch.name}", self._passes.without(options, [switch.name]))]
        elif switch.kind == "instruments":
            choices = [("Build without the instruments", replace(options, instruments=()))]
        elif switch.kind == "schedule" and options.tuning:
            choices = [("Build without tuning", replace(options, tuning=()))]
        elif switch.kind == "target" and options.remote is None:
            portable = self.runner.session.dialect.compiler.portable_options(options)
            choices = [(f"Build for {portable.target}", portable)]
        if switch.kind in ("pipeline", "graph pass") and options.pipeline is not None:
            choices.append(("Use the default pipeline", replace(options, pipeline=None)))
        if switch.kind == "schedule" and self._replaced_op([node]):
            return Remedy("Restore TVM's kernel", Call("reset_kernel", (node,)))
        for label, other in choices:
            if self.runner.attempt(subgraph, subgraph.graph, "trying a remedy", other).kind == "ok":
                return Remedy(label, failure_location.options_call(options, other))
            if other.pipeline is options.pipeline and switch.name:
                self._notes.append(f"Switching off {switch.name} alone does not help.")
        return None

    def _step_of(self, node: str) -> Step | None:
        number = self._step_number(self.model, node)
        return None if self.model is None or number is None else self.model.plan.steps[number]

    def _step_number(self, build: Build | None, node: str) -> int | None:
        return build.plan.main_step(node, self.graph.nodes[node].op) if build else None

    def _headline(self, switch: _Switch | None, node: str, kernel: str | None) -> str:
        op, trial = isolation.named(self.graph, [node]), self.failing
        size = by_up_to(trial)
        if switch is not None and (subject := switch.name or _SUBJECTS.get(switch.kind, "")):
            if switch.kind == "TIR pass":
                subject = f"The TIR pass {subject}"
            if trial.kind == "mismatch":
                return f"{subject} changes the value of {op}{size}"
            if trial.stage == "run":
                return f"{subject} makes {op} {'hang' if trial.kind == 'timeout' else 'crash'}"
            return f"{subject} {_FAILURES[trial.kind]} {op}"
        subject = f"The kernel {shortened(kernel)} of {op}" if kernel else f"The kernel of {op}"
        if switch is not None and switch.kind == "target":
            subject += f", built for {self.options.target},"
        if trial.kind == "mismatch":
            return f"{subject} differs from its unscheduled definition{size}"
        if trial.stage == "build":
            return f"{subject} does not compile"
        return f"{subject} {'hangs' if trial.kind == 'timeout' else 'fails when it runs'}"


def by_up_to(trial: Trial) -> str:
    """The end of a headline, such as ", by up to 6.5". Empty for a NaN or another shape."""
    largest = max((d.max_abs_error for d in trial.differences if not d.ok), default=0.0)
    return f", by up to {largest:.3g}" if 0 < largest < float("inf") else ""
