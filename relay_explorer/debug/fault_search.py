"""Runs `compare` and `bisect` for a session: their progress, and their latest results."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from relay_explorer.debug import as_written, comparison, op_comparison
from relay_explorer.debug.bisection import Bisection
from relay_explorer.debug.diagnosis import Diagnosis
from relay_explorer.debug.finding import Finding
from relay_explorer.debug.model_search import ModelSearch
from relay_explorer.debug.source_values import required_source
from relay_explorer.debug.tolerance import Tolerance
from relay_explorer.debug.trial_runner import TrialRunner
from relay_explorer.errors import ExplorerError, did_you_mean
from relay_explorer.graph import partitions
from relay_explorer.graph.nodes import Graph
from relay_explorer.session import Overlay, Session

COMPARISON, FINDING, _CODE = "partition error", "finding", "code of the last search"
OP_COMPARISON = "op error"
HOST, SOURCE, AS_WRITTEN = "host", "source", "as-written"

Reference = str | Session | None


def references(session: Session) -> tuple[str, ...]:
    available = {HOST: session.graph.partitions, SOURCE: session.source_model, AS_WRITTEN: True}
    return tuple(name for name, there in available.items() if there)


def _checked(against: Any) -> Reference:
    names = (HOST, SOURCE, AS_WRITTEN)
    if (
        against is None
        or isinstance(against, Session)
        or (type(against) is str and against in names)
    ):
        return against
    hint = did_you_mean(against, names) if isinstance(against, str) else ""
    raise ExplorerError(
        f'`against` must be "host", "source", "as-written" or an explorer, '
        f"not {against!r:.60}.{hint}"
    )


def _strict(tolerance: Tolerance) -> Tolerance:
    """Op by op, many integers that are off by one are no rounding."""
    return replace(tolerance, strict_integers=True, reference=as_written.NAME)


def last_comparison(session: Session) -> pd.DataFrame | None:
    results = session.results()
    result = results.get(COMPARISON) or results.get(OP_COMPARISON)
    return None if result is None else result.value.copy()


def last_finding(session: Session) -> Finding | None:
    result = session.results().get(FINDING)
    return None if result is None else result.value


def compare(
    session: Session,
    given: Any,
    against: Any,
    tolerance: Tolerance,
    timeout: float | None,
    progress: bool,
) -> pd.DataFrame:
    against = _checked(against) or references(session)[0]
    if against == HOST:
        return _compare_partitions(session, given, tolerance, timeout, progress)
    with _trial_runner(session, "Comparing", _strict(tolerance), timeout, progress) as runner:
        search = ModelSearch(runner, given)
        if isinstance(against, Session):
            table = op_comparison.against_explorer(search.written, against)
        elif against == SOURCE:
            source = required_source(session.source_model)
            opened = search.earlier(runner.state.history.opened)
            table = op_comparison.against_source(search.written, opened, source)
        else:
            table = op_comparison.against_as_written(search.written)
    finding = last_finding(session)
    if finding is None or table.ok.reindex(finding.nodes, fill_value=True).all():
        session.forget(FINDING)
    session.forget(COMPARISON)
    session.record(OP_COMPARISON, table, runner.state, op_comparison.overlay(table), given)
    return table.copy()


def bisect(
    session: Session,
    given: Any,
    against: Any,
    tolerance: Tolerance,
    timeout: float | None,
    progress: bool,
) -> Finding:
    against = _checked(against)
    if (against or references(session)[0]) == HOST:
        return _bisect_partitions(session, given, tolerance, timeout, progress)
    with _trial_runner(session, "Bisecting", _strict(tolerance), timeout, progress) as runner:
        search = ModelSearch(runner, given)
        if isinstance(against, Session):
            diagnosis = search.against_explorer(against)
        elif against is None:
            diagnosis = search.against_both()
        else:
            diagnosis = (
                search.against_source() if against == SOURCE else search.against_as_written()
            )
        finding = Finding(runner, diagnosis)
    session.forget(COMPARISON)
    session.forget(OP_COMPARISON)
    return _announced(runner, finding, given)


def _announced(runner: TrialRunner, finding: Finding, given: Any) -> Finding:
    runner.session.record(FINDING, finding, runner.state, given=given)
    runner.session.emit("finding", finding.headline)
    return finding


def _compare_partitions(
    session: Session, given: Any, tolerance: Tolerance, timeout: float | None, progress: bool
) -> pd.DataFrame:
    with _trial_runner(session, "Comparing", tolerance, timeout, progress) as runner:
        inputs = session.inputs(runner.graph, given, runner.state)[0]
        table, overlay = comparison.compare(runner, inputs)
    finding = last_finding(session)
    # A build that fails emits no code to compare, and another op may be what fails it now.
    same_code = _is_same_code(runner) and not isinstance(runner.code, tuple)
    if finding and same_code and _agree(finding, table):
        overlay = _narrowed(runner.graph, overlay, finding)
    else:
        session.forget(FINDING)
    session.forget(OP_COMPARISON)
    session.record(COMPARISON, table, runner.state, overlay, given)
    return table.copy()


def _bisect_partitions(
    session: Session, given: Any, tolerance: Tolerance, timeout: float | None, progress: bool
) -> Finding:
    with _trial_runner(session, "Bisecting", tolerance, timeout, progress) as runner:
        bisection = Bisection(runner, session.inputs(runner.graph, given, runner.state)[0])
        bisection.run()
        notes = tuple(bisection.notes)
        finding = Finding(runner, Diagnosis(bisection.best, minimal=bisection.minimal, notes=notes))
    compared = session.results().get(COMPARISON)
    if _is_same_code(runner) and compared and compared.overlay and _agree(finding, compared.value):
        overlay = _narrowed(runner.graph, compared.overlay, finding)
        session.record(COMPARISON, compared.value, runner.state, overlay, compared.given)
    else:
        session.forget(COMPARISON)
    session.forget(OP_COMPARISON)
    return _announced(runner, finding, given)


def _is_same_code(runner: TrialRunner) -> bool:
    """Whether the codegens did as in the last search. Every search starts with the same trial."""
    before = runner.state.results.get(_CODE)
    runner.state.results[_CODE] = runner.code
    return before == runner.code


def _agree(finding: Finding, table: pd.DataFrame) -> bool:
    if finding.ok:
        return bool(table.ok.all())
    return bool(finding.partitions) and set(table.kind.reindex(finding.partitions)) == {
        finding.kind
    }


def _narrowed(graph: Graph, overlay: Overlay, finding: Finding) -> Overlay:
    """Moves the flag of a partition, or of a composite in it, to the ops that the search found."""
    if not finding.located:
        return overlay
    around = {f.id for i in finding.nodes for f in graph.enclosing(graph.nodes[i])}
    flags = {i: flag for i, flag in overlay.flags.items() if i not in around}
    for flag in (overlay.flags[i] for i in overlay.flags.keys() & around):
        flags |= dict.fromkeys(finding.nodes, flag.removesuffix(partitions.OP_UNKNOWN))
    return replace(overlay, flags=flags)


@contextlib.contextmanager
def _trial_runner(
    session: Session, what: str, tolerance: Tolerance, timeout: float | None, progress: bool
) -> Iterator[TrialRunner]:
    """Shows a progress line in a notebook or a terminal, but not in a log file."""
    interactive = "ipykernel" in sys.modules or sys.stderr.isatty()
    layout = f"{what}: {{desc}} [{{elapsed}}]"
    with tqdm(bar_format=layout, leave=False, disable=not (progress and interactive)) as line:

        def report(text: str) -> None:
            line.set_description_str(text)
            session.emit("progress", text)

        with session.working():
            yield TrialRunner(session, what, tolerance, timeout, report)
