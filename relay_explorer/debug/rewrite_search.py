"""Finds faults that are in the module itself: made by the importer, or by a pass applied to it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from relay_explorer.build.inputs import Inputs
from relay_explorer.debug import source_values
from relay_explorer.debug.as_written import AsWritten
from relay_explorer.debug.diagnosis import Diagnosis, Remedy
from relay_explorer.debug.pass_search import by_up_to
from relay_explorer.debug.subgraphs import Output, Subgraph, Values
from relay_explorer.debug.tolerance import Difference
from relay_explorer.debug.trial_runner import Trial
from relay_explorer.graph import isolation
from relay_explorer.graph.diff.changes import Diff
from relay_explorer.graph.edits.calls import Call
from relay_explorer.graph.history import History
from relay_explorer.graph.nodes import MAIN, Graph
from relay_explorer.graph.source_model import SourceModel
from relay_explorer.graph.tensors import statistics
from relay_explorer.graph.types import leaf_types

_ALARMING = 1e-3  # an absolute error that looks like a fault until its scale is known


def against_source(written: AsWritten, source: SourceModel) -> Diagnosis:
    """Names the first layer that is wrong on the source's own inputs to it."""
    graph, paired = written.graph, source_values.of(written, source)
    errors = written.local_errors(paired.values, reference=source.name)
    wrong = next((i for i, error in errors.items() if not error.ok), None)
    if wrong is None:
        largest = max((error.max_abs_error for error in errors.values()), default=0.0)
        subject = "Every layer" if paired.layers else "The output"
        message = written.runner.tolerance.passed(subject, source.name, largest)
        trial = Trial(Subgraph(graph, written.inputs, [], None), "ok", message=message)
        notes = list(paired.notes)
        if _ALARMING < largest < math.inf:
            worst = max(errors, key=lambda i: errors[i].max_abs_error)
            size = max(max(-s.min, s.max) for s in map(statistics, paired.values[worst]))
            where = isolation.named(graph, [worst])
            notes.append(f"The largest error is at {where}, whose values reach {size:.3g}.")
        return Diagnosis(trial, notes=tuple(notes))
    ops = written.units.ops([wrong], paired.values)
    node = written.units.last_op([wrong], paired.values)
    made = paired.layers.get(wrong)
    layers = list(dict.fromkeys(filter(None, (graph.nodes[i].layer for i in ops))))
    layer = graph.nodes[wrong].layer or next(iter(made.made_by if made else layers[::-1]), None)
    others = [name for name in layers if name != layer]
    trial = mismatch(written, wrong, paired.values, errors[wrong])
    what = f"layer {layer}" if layer else isolation.named(graph, [node])
    what += f" ({made.op})" if made and made.op and layer in made.made_by[:2] else ""
    notes = [*paired.notes]
    if others:
        what = f"a layer up to {what.removeprefix('layer ')}"
        notes.append(f"{source.name} shows no value between it and {', '.join(others[-4:])}.")
    notes.append("Write the layer another way in the source model, or edit its ops here.")
    headline = f"TVM imports {what} wrongly: it differs from {source.name}{by_up_to(trial)}"
    return Diagnosis(
        trial,
        "import",
        headline,
        tuple(ops),
        node,
        layer=layer,
        minimal=not others,
        notes=tuple(notes),
        graph=graph,
    )


def mismatch(written: AsWritten, wrong: str, right: Values, error: Difference) -> Trial:
    """The trial of the ops between a wrong value and the `right` values before it."""
    graph, runner, own = written.graph, written.runner, written.values
    fed = [i for i in right if i in written.units.tensors and right[i][0].shape == own[i][0].shape]
    cut = runner.session.typed(isolation.isolate(graph, [wrong], fed), graph)
    inputs = written.feed(cut, right)
    actual = written.run(cut, inputs)
    subgraph = Subgraph(cut, inputs, [Output(MAIN, wrong)] * len(actual), list(right[wrong]))
    message = f"{error}.".replace("its shape", "Its shape", 1)
    trial = Trial(subgraph, "mismatch", "run", message, "", actual, [error] * len(actual))
    return replace(trial, options=written.runner.options)


def counterparts(written: AsWritten, other: Graph) -> dict[str, str]:
    """By node of `written.graph`, the node of `other` that should have the same value."""
    graph = written.graph
    if graph.structure is other.structure:
        return {i: i for i in graph.nodes}
    partners = Diff(graph, other, written.runner.session.dialect.ir.attrs_of).a.partner
    ends = zip(isolation.outputs(graph), isolation.outputs(other), strict=False)

    def shapes(side: Graph, node_id: str) -> list[object]:
        return [getattr(leaf, "shape", None) for leaf in leaf_types(side.nodes[node_id].type)]

    alike = {a: b for a, b in partners.items() if shapes(graph, a) == shapes(other, b)}
    return alike | {a: b for a, b in ends if len(shapes(graph, a)) == len(shapes(other, b))}


def inputs_for(other: Graph, graph: Graph, inputs: Inputs) -> Inputs | None:
    """The `inputs` of `graph` as those of `other`, or None if it takes others."""
    by_name = {node.name: node for node in graph.inputs}
    if all(node.name in by_name for node in other.inputs) and len(by_name) == len(graph.inputs):
        sources = [by_name[node.name] for node in other.inputs]
    else:
        sources = graph.inputs
    if [node.type for node in sources] != [node.type for node in other.inputs]:
        return None
    return {node.id: inputs[s.id] for node, s in zip(other.inputs, sources, strict=True)}


def applied_passes(history: History) -> Iterator[tuple[str, int, Graph, Graph]]:
    """Last first: each pass's name, the count of later edits, and the graphs before and after."""
    calls = history.calls
    first = next((i for i, call in enumerate(calls) if call.method == "apply"), len(calls))
    for later, call in enumerate(reversed(calls[first:])):
        after, history = history.graph, history.undo()
        if call.method == "apply":
            name = call.args[0].python(True) if hasattr(call.args[0], "python") else call.args[0]
            yield _short(str(name)), later, history.graph, after


def _short(code: str) -> str:
    """`relay.transform.SimplifyExpr()` is SimplifyExpr."""
    name = code.strip("'\"").removesuffix("()").removesuffix("(...)")
    return name.rpartition(".")[2] if name.replace(".", "_").isidentifier() else name


def across_pass(before: AsWritten, after: AsWritten, name: str, later: int) -> Diagnosis | None:
    """None if the outputs agree. A pass may change inner values, as by moving a scale."""
    diagnosis = first_difference(
        after,
        before.graph,
        before.values,
        f"the module before {name}",
        sorted(before.dtypes[MAIN]),
    )
    if diagnosis is None:
        return None
    assert diagnosis.node is not None
    op = isolation.named(after.graph, [diagnosis.node])
    return replace(
        diagnosis,
        headline=f"The pass {name}, which you applied, changes {op}{by_up_to(diagnosis.trial)}",
        pass_name=name,
        remedy=None if later else Remedy(f"Undo {name}", Call("undo")),
        notes=(f"It was applied {later + 1} edits ago.",) if later else (),
    )


def first_difference(
    written: AsWritten, other: Graph, values: Values, name: str, dtypes: Sequence[str]
) -> Diagnosis | None:
    """Where `written` starts to differ from the `values` of another graph, if an output does."""
    graph, units = written.graph, written.units
    partners = counterparts(written, other)
    right = {a: values[b] for a, b in partners.items() if a in written.values and b in values}
    outputs = {i: right[i] for i in isolation.outputs(graph) if i in right}
    ends = written.local_errors(outputs, reference=name, dtypes=dtypes)
    if all(error.ok for error in ends.values()):
        return None
    agreeing = written.agreeing(right, dtypes)
    tainted = units.region([i for i, error in ends.items() if not error.ok], agreeing)
    errors = written.local_errors(right, reference=name, dtypes=dtypes)
    wrong = next((i for i in tainted if i in errors and not errors[i].ok), None)
    if wrong is None:  # only rounding, added up
        return None
    ops = units.ops([wrong], right)
    changes = Diff(graph, other, written.runner.session.dialect.ir.attrs_of)
    changed = {change.a for change in changes.changes}
    touched = [i for i in ops if not changed.isdisjoint((i, *graph.nodes[i].inputs))]
    ops = [i for i in ops if i in changed] or touched or ops
    trial = mismatch(written, wrong, right, errors[wrong])
    layer = graph.nodes[ops[-1]].layer or None
    return Diagnosis(trial, "pass", "", tuple(ops), ops[-1], layer=layer, graph=graph)
