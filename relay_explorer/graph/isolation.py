"""Cuts any set of ops out of a model. What they read from the rest becomes an input.

The unit of a cut is a tensor that every run of @main computes. It includes the ops that give it no
tensor of their own: the batch norm behind a field, the branches of an `if`, a function's body, and
arithmetic on constants.
"""

from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from relay_explorer.graph.edits import structure
from relay_explorer.graph.nodes import MAIN, Graph, Node, post_order
from relay_explorer.graph.types import ObjectType, TensorType, named_sizes

FED = ".fed"
"""Ends the id of an input that takes the place of a node."""
_COMPUTED_KINDS = ("op", "call", "getitem", "if", "match")


def outputs(graph: Graph) -> list[str]:
    """The nodes that @main returns, in order, with tuples taken apart and without state."""
    ids, pending = [], [graph.main.result]
    while pending:
        node = graph.tail(pending.pop())
        if node.kind in ("tuple", "var"):
            pending += reversed(node.inputs)
        elif not isinstance(node.type, ObjectType):
            ids.append(node.id)
    return ids


def isolate(graph: Graph, results: Sequence[str], fed: Collection[str]) -> Graph:
    """A graph that returns `results`, in which whatever read a node in `fed` reads a new input.

    A node may be in both. The caller must infer the types.
    """
    nodes = dict(graph.nodes)
    names = {nodes[i].name for i in graph.main.params}
    new_ids = {i: i + FED for i in fed if nodes[i].kind != "input"}
    for old, new in new_ids.items():
        names.add(name := structure.input_name(old, names))
        nodes[new] = Node(new, "input", scope=MAIN, type=nodes[old].type, name=name)
    for node in graph.order:
        if node.kind != "let" and node.id != MAIN and not new_ids.keys().isdisjoint(node.inputs):
            nodes[node.id] = node._replace(inputs=tuple(new_ids.get(i, i) for i in node.inputs))
    nodes[MAIN] = graph.main._replace(inputs=(*new_ids.values(), *graph.main.inputs))
    cut = structure.cut(replace(graph, nodes=nodes), results)
    used = cut.upstream([cut.main.result])
    params = [cut.nodes[i] for i in cut.main.params]
    defined = {size for node in params if node.id in used for size in named_sizes(node.type)}
    # Packed params keep their places, and an input that nothing reads may still define a size.
    unused = {
        n.id for n in params if n.id not in used and not n.packed and named_sizes(n.type) <= defined
    }
    nodes = {i: node for i, node in cut.nodes.items() if i not in unused}
    nodes[MAIN] = cut.main._replace(inputs=tuple(i for i in cut.main.inputs if i not in unused))
    return replace(cut, nodes=nodes)


def named(graph: Graph, ids: Sequence[str], most: int = 4) -> str:
    """Such as "%1 (nn.conv2d), %2 (add) and 3 more ops"."""
    nodes = [graph.nodes[i] for i in ids[:most]]
    listed = ", ".join(f"{node.id} ({node.op or node.callee or node.kind})" for node in nodes)
    return listed + f" and {len(ids) - most} more ops" * (len(ids) > most)


class Units:
    """The units of a graph. `ids` are in execution order, and include those of its outputs."""

    def __init__(self, graph: Graph) -> None:
        self.graph, nodes = graph, graph.nodes
        in_both_branches: dict[str, list[str]] = {}

        def always_needed(node_id: str) -> Sequence[str]:
            node = nodes[node_id]
            if node.kind in ("if", "match"):
                return (node.inputs[0], *in_both_branches.get(node_id, ()))
            if node.kind == "let":
                return node.inputs[1:]
            return () if node.kind == "function" else node.inputs

        varying = {node.id for node in graph.inputs or graph.constants}
        for node in graph.order:
            if not varying.isdisjoint(node.references):
                varying.add(node.id)
            if node.kind == "if" and node.scope == MAIN:
                first, second = (post_order([i], always_needed) for i in node.inputs[1:])
                in_both_branches[node.id] = list(filter(set(second).__contains__, first))
        self.returned = set(outputs(graph))
        self.ids = [
            i
            for i in post_order([graph.main.result], always_needed)
            if nodes[i].kind in _COMPUTED_KINDS
            if i in self.returned or (i in varying and isinstance(nodes[i].type, TensorType))
        ]
        self.tensors = {
            i for i in self.ids if isinstance(type_ := nodes[i].type, TensorType) and type_.dtype
        }
        """The units that an input can replace. No array has a void dtype."""

    def region(self, ids: Iterable[str], stops: Container[str] | None = None) -> list[str]:
        """These nodes and all that they read, short of `stops`, by default the other units."""
        ends, nodes = self.tensors if stops is None else stops, self.graph.nodes
        return post_order(ids, lambda i: [j for j in nodes[i].references if j not in ends])

    def ops(self, ids: Sequence[str], stops: Container[str] | None = None) -> list[str]:
        """The ops in the `region`, or else, as where tuples are only taken apart, `ids`."""
        return [i for i in self.region(ids, stops) if self.graph.nodes[i].kind == "op"] or list(ids)

    def last_op(self, ids: Sequence[str], stops: Container[str] | None = None) -> str:
        """The last of `ops`, or the `if`, `match` or call around it if any other may be meant."""
        kinds = ("op", "if", "match", "call") if len(ops := self.ops(ids, stops)) > 1 else ()
        region = reversed(self.region(ids, stops))
        return next((i for i in region if self.graph.nodes[i].kind in kinds), ops[-1])

    @cached_property
    def operands(self) -> dict[str, list[str]]:
        """The units that each one reads."""
        nodes = self.graph.nodes
        return {
            unit: [j for i in self.region([unit]) for j in nodes[i].inputs if j in self.tensors]
            for unit in self.ids
        }

    def around(self, unit: str) -> list[str]:
        """All units by their distance from this one. A step downstream counts as much as four."""
        readers: dict[str, list[str]] = {i: [] for i in self.ids}
        for reader, operands in self.operands.items():
            for operand in operands:
                readers[operand].append(reader)
        order: dict[str, None] = {}
        by_distance, distance = {0: [unit]}, 0
        while by_distance:
            for current in by_distance.pop(distance, ()):
                if current not in order:
                    order[current] = None
                    by_distance.setdefault(distance + 1, []).extend(self.operands[current])
                    by_distance.setdefault(distance + 4, []).extend(readers[current])
            distance += 1
        return list(order | dict.fromkeys(self.ids))

    def cut(self, chosen: Collection[str], shown: Container[str] = ()) -> tuple[Graph, list[str]]:
        """A graph of these units alone, and its results: the last ones, and those `shown`."""
        read = {operand for unit in chosen for operand in self.operands[unit]}
        kept = set(chosen)
        results = [
            i for i in self.ids if i in kept and (i not in read or i in shown or i in self.returned)
        ]
        return isolate(self.graph, results, [i for i in self.ids if i in read - kept]), results
