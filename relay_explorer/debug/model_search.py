"""`bisect` for any model: first the import, then the passes applied to it, then the build."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from relay_explorer.build.inputs import Inputs
from relay_explorer.debug import op_comparison, rewrite_search
from relay_explorer.debug.as_written import AsWritten
from relay_explorer.debug.build_search import BuildSearch
from relay_explorer.debug.diagnosis import Diagnosis
from relay_explorer.debug.pass_search import by_up_to
from relay_explorer.debug.source_values import required_source
from relay_explorer.debug.subgraphs import Output, Subgraph
from relay_explorer.debug.trial_runner import Trial, TrialRunner
from relay_explorer.debug.whole_model import whole_model, whole_model_ahead
from relay_explorer.errors import ExplorerError
from relay_explorer.graph import isolation
from relay_explorer.graph.input_values import arrays_in
from relay_explorer.graph.nodes import MAIN, Graph
from relay_explorer.graph.plan import Options
from relay_explorer.session import Session


class ModelSearch:
    """`given` are the caller's inputs. The values as written are computed once for each graph."""

    def __init__(self, runner: TrialRunner, given: Any) -> None:
        self.runner, self.session, self.state = runner, runner.session, runner.state
        self.inputs: Inputs = self.session.inputs(runner.graph, given, self.state)[0]
        self.written = AsWritten(runner, runner.graph, self.inputs)
        self._earlier = {runner.graph: self.written}

    def earlier(self, graph: Graph) -> AsWritten:
        """For a graph of the history. An input that an edit has dropped since has its default."""
        if graph not in self._earlier:
            defaults = self.session.inputs(graph, None, self.state)[0]
            inputs = {
                i: self.inputs[i]
                if i in self.inputs and _dtypes(self.inputs[i]) == _dtypes(value)
                else value
                for i, value in defaults.items()
            }
            self._earlier[graph] = AsWritten(self.runner, graph, inputs)
        return self._earlier[graph]

    def against_source(self) -> Diagnosis:
        source, opened = required_source(self.session.source_model), self.state.history.opened
        diagnosis = rewrite_search.against_source(self.earlier(opened), source)
        if opened is not self.runner.graph:
            note = "The import was checked without your edits."
            return replace(diagnosis, notes=(*diagnosis.notes, note))
        return diagnosis

    def against_as_written(self) -> Diagnosis:
        with whole_model_ahead(self.written, self.runner.options, may_stop=True) as whole:
            return self._after_import(whole)

    def _after_import(self, whole: Callable[[], Trial]) -> Diagnosis:
        notes = []
        for name, later, *graphs in reversed([*rewrite_search.applied_passes(self.state.history)]):
            try:
                before, after = map(self.earlier, graphs)
                if diagnosis := rewrite_search.across_pass(before, after, name, later):
                    return diagnosis
            except ExplorerError as failure:
                self.runner.raise_if_cancelled()
                notes.append(f"Your pass {name} was not checked. {_first_line(failure)}")
        diagnosis = BuildSearch(self.written, self.runner.options).run(whole())
        return replace(diagnosis, notes=(*diagnosis.notes, *notes))

    def against_both(self) -> Diagnosis:
        """A source that cannot be run is no reason to leave the build unchecked."""
        if self.session.source_model is None:
            return self.against_as_written()
        with whole_model_ahead(self.written, self.runner.options, may_stop=True) as whole:
            return self._from_import(whole)

    def _from_import(self, whole: Callable[[], Trial]) -> Diagnosis:
        try:
            imported = self.against_source()
            if imported.cause:
                return imported
            passed, notes = imported.trial.message, imported.notes
        except ExplorerError as failure:
            self.runner.raise_if_cancelled()
            passed, notes = "", (f"The import was not checked. {_first_line(failure)}",)
        built = self._after_import(whole)
        if not built.cause:
            message = f"{passed} {built.trial.message}".strip()
            built = replace(built, trial=replace(built.trial, message=message))
        return replace(built, notes=(*built.notes, *notes))

    def against_explorer(self, other: Session) -> Diagnosis:
        """Where the two differ, each side is held against its own module as written."""
        written, runner = self.written, self.runner
        inputs = op_comparison.other_inputs(written, other)
        whole = whole_model(written, runner.options)
        if whole.kind != "ok":
            return BuildSearch(written, runner.options).run(whole)
        errors, right = op_comparison.between_builds(written, other)
        ends = [errors[i] for i in isolation.outputs(written.graph) if i in errors]
        if not ends:
            raise ExplorerError("The two explorers have no output in common.")
        if all(error.ok for error in ends):
            largest = max(error.max_abs_error for error in ends)
            message = runner.tolerance.passed("This build", op_comparison.OTHER, largest)
            return Diagnosis(replace(whole, message=message))
        if (diagnosis := self._after_import(lambda: whole)).cause:
            return diagnosis
        theirs = AsWritten(runner, other.graph, inputs)
        if other.graph is not written.graph:
            dtypes = op_comparison.dtypes_in(other.graph)
            name = "the other module"
            found = rewrite_search.first_difference(
                written, other.graph, theirs.values, name, dtypes
            )
            if found is not None and found.node is not None:
                op = isolation.named(written.graph, [found.node])
                return replace(
                    found, headline=f"The two modules differ at {op}{by_up_to(found.trial)}"
                )
        if (diagnosis := self._in_build(theirs, other.options)).cause:
            note = "The fault is in the other explorer's build, and the ids are its own."
            return replace(diagnosis, remedy=None, notes=(note, *diagnosis.notes))
        first = next(i for i, error in errors.items() if not error.ok)
        return self._unexplained(first, right[first], str(errors[first]))

    def _unexplained(self, first: str, expected: list[Any], message: str) -> Diagnosis:
        graph, ops = self.written.graph, tuple(self.written.units.ops([first]))
        node = self.written.units.last_op([first])
        cut = self.session.typed(isolation.isolate(graph, [first], ()), graph)
        subgraph = Subgraph(cut, self.inputs, [Output(MAIN, first)] * len(expected), expected)
        trial: Trial = self.runner.attempt(subgraph, cut, "saving the first difference")
        return Diagnosis(
            replace(trial, kind="mismatch", stage="run", message=f"{message}."),
            "kernel",
            f"The two builds first differ at {isolation.named(graph, [node])}",
            ops,
            node,
            layer=graph.nodes[first].layer or None,
            minimal=False,
            notes=("Each agrees with its module as written, op by op: their errors add up.",),
        )

    def _in_build(self, written: AsWritten, options: Options) -> Diagnosis:
        return BuildSearch(written, options).run(whole_model(written, options, may_stop=True))


def _first_line(failure: ExplorerError) -> str:
    return str(failure).partition("\n")[0]


def _dtypes(value: Any) -> list[object]:
    return [array.dtype for array in arrays_in(value)]
