"""Checks that warn when a run may be wrong, or differs from the source framework."""

import logging
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from relay_explorer.dialects.protocol.importers import Repair, TracedBranch
from relay_explorer.errors import ExplorerError, RunError
from relay_explorer.graph import inference, placeholders
from relay_explorer.graph.input_values import same_value
from relay_explorer.graph.source_model import SourceModel
from relay_explorer.graph.tables import describe
from relay_explorer.graph.tensors import is_float, largest_difference
from relay_explorer.importers.base import Opened
from relay_explorer.importers.onnx_reference import EVALUATOR
from relay_explorer.session import Session
from relay_explorer.state import Run

Inputs = dict[str, np.ndarray]

_log = logging.getLogger(__name__)
_EVALUATOR_SECONDS, _RUNTIME_SECONDS = 5, 60
_TOLERANCE = {2: 3e-2, 4: 1e-3, 8: 1e-3}  # by a float's bytes, relative to the largest output


def register(session: Session, opened: Opened) -> None:
    session.source_model = opened.source
    add_caveats(session, opened.repairs)
    if opened.expected is not None:
        _check_first_run(session, "PyTorch", lambda _: opened.expected or ())
    elif opened.source is not None:
        _check_against_onnx(session, opened.source)


def add_caveats(session: Session, repairs: Sequence[Repair]) -> None:
    """The checks that apply to every run."""
    session.add_run_check(lambda run: placeholders.caveat(run.graph))
    _check_shapes(session)
    if traced := [repair.what for repair in repairs if isinstance(repair, TracedBranch)]:
        _check_traced_inputs(session, traced[0])


def _check_shapes(session: Session) -> None:
    """Edits cannot introduce shape errors, so only those present on opening are rechecked."""
    check_op = session.dialect.ir.shape_error

    @cache
    def as_opened() -> list[str]:
        graph = session.state.history.opened
        return [n.id for n in graph.order if inference.shape_error(graph, n, check_op)]

    def check(run: Run) -> str | None:
        for node in filter(None, map(run.graph.nodes.get, as_opened())):
            if reason := inference.shape_error(run.graph, node, check_op):
                return f"may be wrong, as TVM lets {node.id} ({node.op}) misread memory. {reason}"
        return None

    session.add_run_check(check)


def _check_traced_inputs(session: Session, reason: str) -> None:
    """A PyTorch trace holds only the path that its examples took, so other inputs may be wrong."""
    examples = dict(session.state.given_inputs)

    def check(run: Run) -> str | None:
        fed = ((run.inputs[i], example) for i, example in examples.items() if i in run.inputs)
        return None if all(np.array_equal(*pair) for pair in fed) else f"may be wrong, as {reason}"

    session.add_run_check(check)


def _check_against_onnx(session: Session, source: SourceModel) -> None:
    seconds = _EVALUATOR_SECONDS if source.name == EVALUATOR else _RUNTIME_SECONDS

    def expected(inputs: Inputs) -> Sequence[np.ndarray]:
        return session.run_in_child(
            lambda _: source.run(inputs, False).outputs, source.name, RunError, timeout=seconds
        )

    _check_first_run(session, source.name, expected)


def _check_first_run(
    session: Session, oracle: str, expected: Callable[[Inputs], Sequence[np.ndarray]]
) -> None:
    """On the first run, compares the unedited model with `oracle` on the example inputs."""
    graph = session.state.history.opened

    def check(run: Run) -> str | None:
        outputs = run.outputs
        try:
            examples = session.inputs(graph)[0]
            if run.graph is not graph or any(
                not same_value(run.inputs[i], example) for i, example in examples.items()
            ):
                build = session.build_graph(graph, run.options)
                outputs = session.run_build(build, list(examples.values()))
        except ExplorerError as failure:  # it may only run with the user's edits
            _log.info("Comparing with %s failed; the next run retries: %s", oracle, failure)
            return None
        session.remove_run_check(check)
        try:
            reference = expected({graph.nodes[i].name: array for i, array in examples.items()})
        except ExplorerError as failure:
            if failure.ending == "cancelled":
                raise
            advice = " Install onnxruntime to check it" * (oracle == EVALUATOR)
            reason = str(failure).partition("\n")[0].rstrip(".")
            return f"the import was not checked against {oracle}: {reason}.{advice}".rstrip(".")
        mismatch = _difference(outputs, reference)
        return mismatch and (
            f"the imported model differs from {oracle} on the example inputs: {mismatch}. "
            "The import or the build is wrong; `ex.bisect()` finds which, and the layer"
        )

    session.add_run_check(check)


def _difference(outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> str | None:
    if len(outputs) != len(expected):
        return f"it has {len(outputs)} outputs, not {len(expected)}"
    for index, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
        if actual.shape != wanted.shape:
            return f"output {index} is {describe(actual)}, not {describe(wanted)}"
        sizes = np.abs(wanted.astype(np.float64))
        largest = float(sizes[np.isfinite(sizes)].max(initial=0))
        allowed = _TOLERANCE[wanted.itemsize] * largest + 1e-6 if is_float(wanted.dtype) else 0
        if (error := largest_difference(actual, wanted)) > allowed:
            return f"output {index} is off by up to {error:.3g}, where values reach {largest:.3g}"
    return None
