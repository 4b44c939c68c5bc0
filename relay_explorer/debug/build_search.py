"""Finds where a build departs from the module as written, and the fewest ops that show it."""

import logging
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from relay_explorer.debug import reference
from relay_explorer.debug.as_written import NAME, AsWritten
from relay_explorer.debug.diagnosis import Diagnosis
from relay_explorer.debug.pass_search import PassSearch
from relay_explorer.debug.subgraphs import Output, Subgraph, Values
from relay_explorer.debug.trial_runner import Trial
from relay_explorer.debug.whole_model import SuddenDifference, finished, stored_values, whole_model
from relay_explorer.errors import ExplorerError
from relay_explorer.graph import control_flow, isolation
from relay_explorer.graph.bisection_search import minimize
from relay_explorer.graph.nodes import MAIN, Node
from relay_explorer.graph.plan import Options
from relay_explorer.graph.types import array_types

_log = logging.getLogger(__name__)
_FIRST_WINDOW = 4
_LAST_WINDOW = 16  # around a value whose error does not reach the outputs


class BuildSearch:
    """`best` is the smallest trial that fails as the model does, and `chosen` are its units."""

    def __init__(self, written: AsWritten, options: Options) -> None:
        self.written, self.options = written, options
        self.runner, self.graph, self.units = written.runner, written.graph, written.units
        self.best: Trial
        self.chosen: Sequence[str] = self.units.ids
        self._values: Values = {}
        self._compares, self._made_up = True, False
        self._passed: set[tuple[tuple[str, ...], str]] = set()
        self._notes: list[str] = []

    def run(self, whole: Trial) -> Diagnosis:
        """`whole` is the result of `whole_model`."""
        whole = self._narrow(whole)
        if self.best.kind == "ok":
            return Diagnosis(self.best, notes=(*self._notes, *self.written.unchecked))
        last = self
        while inner := last._inside_control_flow():
            last = inner
        search = PassSearch(last.written, last.best, self.options, whole.build)
        diagnosis = search.diagnosis(last.chosen)
        # A remedy that works on random values may not work on the real ones.
        if self._made_up or last._made_up:
            diagnosis = replace(diagnosis, remedy=None)
        return replace(diagnosis, notes=(*self._notes, *diagnosis.notes))

    def _narrow(self, whole: Trial) -> Trial:
        """Sets `best` and `chosen`. Returns `whole`, made again if it had to be finished."""
        if not self._narrow_sudden_difference(whole):
            self.best = whole = finished(self.written, self.options, whole)
            if whole.kind == "ok":
                self._narrow_mismatch()
            else:
                self._narrow_failure()
        return whole

    def _inside_control_flow(self) -> "BuildSearch | None":
        """A search of the failing ops without an `if` or a call, if they fail so too."""
        cut, inputs = self.best.subgraph.graph, self.best.subgraph.inputs
        node = control_flow.last(cut)
        if node is None or (self._made_up and self.best.stage == "run" and node.kind == "if"):
            return None  # random values may take the other branch
        try:
            for graph in control_flow.without(cut, node, self._condition(node)):
                written = AsWritten(self.runner, self.runner.session.typed(graph, cut), inputs)
                search = BuildSearch(written, self.options)
                search._narrow(whole_model(written, self.options))
                if search.chosen and search.best.signature == self.best.signature:
                    return search
        except ExplorerError as failure:
            self.runner.raise_if_cancelled()
            _log.info("The ops inside %s were not searched: %s", node.id, failure)
        return None

    def _condition(self, node: Node) -> bool | None:
        """That of an `if`. None for a failed build, which either branch may cause."""
        if node.kind != "if" or self.best.stage == "build":
            return None
        cut = isolation.isolate(self.best.subgraph.graph, node.inputs[:1], ())
        return bool(self.written.run(cut, self.best.subgraph.inputs)[0])

    def _narrow_failure(self) -> None:
        self._compares = False
        try:
            self._values = self.written.values
        except ExplorerError as failure:
            self.runner.raise_if_cancelled()
            _log.info("The model fails as written: %s", failure)
            crashed = self.best.kind == "crash" and self.best.stage == "run"
            if crashed and self._narrow_to_first_crash():
                return
            self._notes.append("The model fails as written too, so its ops were fed random values.")
            self._made_up = True
            self._values = reference.random_values(self.graph, list(self.units.tensors))
        minimize(self.units.ids, self._reproduces)

    def _narrow_to_first_crash(self) -> bool:
        """Tries the first unit that cannot be computed as written, on its real operands."""
        ids = self.units.ids

        def fails(count: int) -> bool:
            try:
                self._values = self.written.values_of(ids[:count])
            except ExplorerError:
                self.runner.raise_if_cancelled()
                return True
            return False

        self.runner.report("finding the first op that fails as written")
        count = bisect_left(range(len(ids)), True, 1, key=fails)
        return bool(ids) and self._reproduces([ids[count - 1]])

    def _narrow_mismatch(self) -> None:
        """Leaves `best` ok if nothing differs. The ops around the first wrong value go first."""
        written, whole = self.written, self.best
        self._values = written.values
        built = stored_values(self.runner, whole, self.units.ids)
        errors = written.local_errors(built)
        outputs = isolation.outputs(self.graph)
        expected = [tensor for i in outputs for tensor in self._values[i]]
        compared = replace(whole.subgraph, outputs=self._outputs(outputs), expected=expected)
        overall = self.runner.compared(replace(whole, subgraph=compared))
        suspects = [i for i, error in errors.items() if not error.ok and i in self.units.ids]
        if suspects:
            self.best = replace(overall, kind="mismatch", stage="run")
            near, size = self.units.around(suspects[0]), _FIRST_WINDOW
            most = len(near) if overall.kind != "ok" else min(len(near), _LAST_WINDOW)
            while True:
                if self._narrow_to(near[:size], suspects[0]):
                    return
                if size >= most:
                    break
                size *= 2
            self.best = overall
            if not all(errors[i].ok for i in outputs) and overall.kind != "ok":
                self._notes.append("It shows only in the whole model.")
                return
            self._notes.append(f"The buffer of {suspects[0]} differs, but no cut reproduces that.")
        subject, judged = "The build", outputs
        if overall.kind != "ok" and not suspects:
            subject, judged = "On its own operands, each op", list(errors)
            self._notes.append(
                f"Rounding adds up, though: in the model's output, {overall.message}"
            )
        largest = max(errors[i].max_abs_error for i in judged)
        message = self.runner.tolerance.passed(subject, NAME, largest)
        self.best = replace(overall, kind="ok", stage="", message=message)

    def _narrow_sudden_difference(self, whole: Trial) -> bool:
        """Tries the kernel of such a value, before all later ops are computed again."""
        if not (stored := whole.stored):
            return False
        try:
            self._values = self.written.values
        except ExplorerError:  # it is raised again where the values cannot be done without
            self.runner.raise_if_cancelled()
            return False
        if not (first := SuddenDifference(self.written).among(stored)):
            return False
        self.best = replace(whole, kind="mismatch", stage="run")
        own = [i for i in self.units.region([first], stored) if i in self.units.ids]
        windows = [own] * (len(own) <= _FIRST_WINDOW) + [self.units.around(first)[:_FIRST_WINDOW]]
        return any(self._narrow_to(window, first) for window in windows)

    def _narrow_to(self, units: Sequence[str], shown: str) -> bool:
        """Whether these units fail. If so, `chosen` becomes the fewest of them that do."""
        window = tuple(i for i in self.units.ids if i in units)
        if (window, shown) in self._passed or not self._reproduces(window, shown):
            self._passed.add((window, shown))
            return False
        minimize(window, lambda chosen: self._reproduces(chosen, shown))
        return True

    def _outputs(self, ids: Sequence[str]) -> list[Output]:
        return [Output(MAIN, i) for i in ids for _ in array_types(self.graph.nodes[i].type)]

    def _reproduces(self, chosen: Sequence[str], shown: str = "") -> bool:
        cut, results = self.units.cut(chosen, [shown])
        inputs = self.written.feed(cut, self._values)
        expected = [t for i in results for t in self._values[i]] if self._compares else None
        subgraph = Subgraph(cut, inputs, self._outputs(results), expected)
        about = f"finding the op: trying {len(chosen)} of {len(self.units.ids)}"
        trial = self.runner.attempt(subgraph, self.graph, about, self.options)
        if trial.kind == "mismatch" and expected is not None:
            slack = self.written.slack(trial.subgraph.graph, inputs, expected)
            subgraph = replace(trial.subgraph, slack=slack)
            trial = self.runner.compared(replace(trial, subgraph=subgraph))
        if trial.signature != self.best.signature:
            return False
        self.best, self.chosen = trial, chosen
        return True
