"""The first trial of a search: the real build of the whole model, and the values in its run."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from relay_explorer.build.builder import Build
from relay_explorer.debug.as_written import AsWritten, by_node
from relay_explorer.debug.search_builder import Send
from relay_explorer.debug.subgraphs import Subgraph, Values
from relay_explorer.debug.trial_runner import Trial, TrialRunner
from relay_explorer.dialects.protocol.runtime import Observed
from relay_explorer.errors import ExplorerError
from relay_explorer.graph import isolation
from relay_explorer.graph.plan import Options, Plan
from relay_explorer.inspection import buffer_values

_log = logging.getLogger(__name__)
_ABOUT = "running the model"
_SUDDEN = 100  # times the absolute tolerance


class SuddenDifference:
    """Finds the first value of a run that differs, if it is far off. Rounding grows slowly."""

    def __init__(self, written: AsWritten) -> None:
        self._written, self._checked = written, 0
        self._first: str | None = None

    def among(self, stored: Mapping[str, np.ndarray]) -> str:
        """Its id, or "". `stored` is in the order of the run, and may grow between calls."""
        for node_id in islice(stored, self._checked, None) if self._first is None else ():
            self._checked += 1
            if not (error := self._written.plain_error(node_id, stored[node_id])).ok:
                self._first = node_id if error.max_abs_error > _SUDDEN * error.atol else ""
                break
        return self._first or ""


class _Enough(Exception):
    """Ends a run that has shown a wrong value."""


def whole_model(written: AsWritten, options: Options, *, may_stop: bool = False) -> Trial:
    """Builds and runs the model, and compares nothing.

    With `may_stop`, the trial may be `unfinished`: at a `SuddenDifference`, or at a failure.
    """
    runner = written.runner
    if runner.session.dialect.runtime.WATCHES_REAL_RUN and options.remote is None:
        trial = _watched(written, options, may_stop)
        if trial is not None and (may_stop or not trial.unfinished):
            return trial
    return _unwatched(written, options)


def finished(written: AsWritten, options: Options, trial: Trial) -> Trial:
    """Makes an unfinished trial again. A failure is not watched, in case the watching caused it."""
    if not trial.unfinished:
        return trial
    return (whole_model if trial.kind == "ok" else _unwatched)(written, options)


def _unwatched(written: AsWritten, options: Options) -> Trial:
    subgraph = Subgraph(written.graph, written.inputs, [], None)
    return written.runner.attempt(subgraph, written.graph, _ABOUT, options)


def _watched(written: AsWritten, options: Options, may_stop: bool) -> Trial | None:
    """None if it failed before it showed a value."""
    runner, graph, session = written.runner, written.graph, written.runner.session
    inputs, runtime = [written.inputs[node.id] for node in graph.inputs], session.dialect.runtime
    trial = Trial(Subgraph(graph, written.inputs, [], None), "ok", options=options)
    stored: dict[str, np.ndarray] = {}
    sudden = SuddenDifference(written)

    def run(plan: Plan, weights: Mapping[str, np.ndarray], send: Send) -> Any:
        located = buffer_values.locate(graph, plan)
        if not (ids := [i for i in written.units.ids if i in located]):
            return runtime.run(plan, weights, inputs)
        read, values = buffer_values.reader(session, graph, plan, ids)

        def observe(call: Observed) -> None:
            read(call)  # its answer would end the run early
            send(values)
            values.clear()

        return runtime.watch(plan, weights, inputs, observe)

    def receive(message: Build | dict[str, np.ndarray] | str) -> None:
        nonlocal trial
        if isinstance(message, Build):
            trial = replace(trial, build=message, executor=message.plan.executor, stored=stored)
        elif isinstance(message, dict):
            stored.update(message)
        if may_stop and written.has_values and sudden.among(stored):
            raise _Enough

    try:
        actual = runner.run_once(graph, options, _ABOUT, run, receive)
    except _Enough:
        return replace(trial, unfinished=True)
    except ExplorerError as failure:
        if failure.ending == "cancelled":
            raise
        _log.info("The watched run failed: %s", failure)
        return replace(trial, kind="crash", unfinished=True) if stored else None
    return replace(trial, actual=actual)


@contextlib.contextmanager
def whole_model_ahead(
    written: AsWritten, options: Options, *, may_stop: bool = False
) -> Iterator[Callable[[], Trial]]:
    """Starts `whole_model`, and gives a function that waits for it. Make no trial before that."""
    runner, started = written.runner, time.monotonic()
    alone = partial(whole_model, written, options, may_stop=may_stop)
    if options.remote is not None:  # an abandoned run would keep the device busy
        yield alone
        return

    def result() -> Trial:
        with contextlib.suppress(ExplorerError):  # whoever needs the values gets the error
            _ = written.values
        shared = time.monotonic() - started
        runner.report(_ABOUT)
        trial = in_background()
        # Sharing the machine must not be taken for a fault.
        was_slowed = trial.kind == "timeout" and shared > (runner.timeout or math.inf) / 10
        return alone() if was_slowed or trial.out_of_memory else trial

    with runner.overlap.in_background(alone) as in_background:
        yield result


def stored_values(runner: TrialRunner, trial: Trial, ids: Sequence[str]) -> Values:
    """The outputs of a trial that ran, and those of `ids` that its build keeps in buffers."""
    assert trial.build is not None and trial.actual is not None
    graph, plan = trial.build.graph, trial.build.plan
    outputs = by_node(graph, isolation.outputs(graph), trial.actual)
    if trial.stored is not None:
        return {**{i: [trial.stored[i]] for i in ids if i in trial.stored}, **outputs}
    located = buffer_values.locate(graph, plan)
    inputs = {node.id: trial.subgraph.inputs[node.id] for node in graph.inputs}
    inner = [i for i in ids if i in located and i not in outputs]
    runner.report("reading the build's values")
    try:
        stored = buffer_values.read_values(runner.session, trial.build, inner, inputs)
    except ExplorerError as failure:
        runner.raise_if_cancelled()
        _log.info("Comparing only the outputs: %s", failure)
        stored = {}
    return {**{i: [array] for i, array in stored.items()}, **outputs}
