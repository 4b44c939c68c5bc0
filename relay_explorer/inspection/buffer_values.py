"""Which node values a build's buffers hold, and reading them from a run."""

from collections.abc import Iterable

import numpy as np

from relay_explorer.build.builder import Build
from relay_explorer.build.inputs import Inputs
from relay_explorer.dialects.protocol.runtime import Observed, Observer
from relay_explorer.graph.nodes import Graph, Node, grouped
from relay_explorer.graph.plan import BufferValue, Plan
from relay_explorer.graph.tensors import size_of
from relay_explorer.graph.types import TensorType, TupleType
from relay_explorer.inspection import order
from relay_explorer.session import Session


def locate(graph: Graph, plan: Plan) -> dict[str, tuple[int, int, BufferValue]]:
    """By node: the first step that outputs its value, which output, and in what layout."""
    locations: dict[str, tuple[int, int, BufferValue]] = {}
    offloaded = {function.symbol: function for function in graph.partitions}
    for number, step in enumerate(plan.steps):
        for position, index in enumerate(step.outputs):
            buffer, partition = plan.buffers[index], offloaded.get(step.kernel)
            results = _result_of(graph, partition, position) if partition else []
            for value in (*buffer.holds, *map(BufferValue, results)):
                type_ = graph.nodes[value.node].type
                if isinstance(type_, TensorType) and _is_readable(buffer.type, type_, value):
                    locations.setdefault(value.node, (number, position, value))
    return locations


def _result_of(graph: Graph, partition: Node, position: int) -> list[str]:
    """The nodes, inside and outside, that are this output of a partition with one call."""
    calls = [i for i in graph.consumers[partition.id] if graph.nodes[i].callee == partition.id]
    result = graph.tail(partition.result)
    fields = result.type.fields if isinstance(result.type, TupleType) else [result.type]
    if len(calls) != 1 or not all(isinstance(field, TensorType) for field in fields):
        return []
    if isinstance(result.type, TensorType):
        outside, inside = calls, [result]
    else:
        readers = (graph.nodes[i] for i in graph.consumers[calls[0]])
        outside = [n.id for n in readers if n.kind == "getitem" and n.attrs["index"] == position]
        inside = [graph.tail(result.inputs[position])] if result.kind == "tuple" else []
    while inside and inside[-1].kind == "call" and len(graph.consumers[inside[-1].callee]) == 1:
        inside.append(graph.tail(graph.nodes[inside[-1].callee].result))  # of a composite
    return [*outside, *(node.id for node in inside if node.value is None)]


def _is_readable(stored: TensorType, wanted: TensorType, value: BufferValue) -> bool:
    """False if a pass padded the tensor or changed its dtype."""
    if stored.dtype != wanted.dtype or not wanted.is_static:
        return stored.dtype == wanted.dtype and value.stored == value.wanted
    if value.stored == value.wanted:
        return stored.shape == wanted.shape
    return size_of(stored) == size_of(wanted)


def read_values(
    session: Session, build: Build, ids: Iterable[str], inputs: Inputs
) -> dict[str, np.ndarray]:
    """The run stops at the last step needed, so a later failure does not matter."""
    ids = list(ids)
    observe, arrays = reader(session, build.graph, build.plan, ids)
    return order.watch(session, build, inputs, observe, arrays) if ids else {}


def reader(
    session: Session, graph: Graph, plan: Plan, ids: Iterable[str]
) -> tuple[Observer, dict[str, np.ndarray]]:
    """An observer for one run, and the values that it fills in."""
    locations = locate(graph, plan)
    by_step = grouped(ids, lambda node_id: locations[node_id][0])
    arrays: dict[str, np.ndarray] = {}
    numbers, last = iter(range(len(plan.steps))), max(by_step, default=0)

    def observe(call: Observed) -> bool:
        number = next(numbers)
        for node_id in by_step.get(number, ()):
            _, position, value = locations[node_id]
            array = session.dialect.runtime.in_own_layout(call.outputs[position].read(), value)
            arrays[node_id] = np.asarray(array, order="C")
        return number >= last

    return observe, arrays
