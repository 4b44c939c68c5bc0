"""A graph under construction: the few moves that every edit is made of."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from relay_explorer.graph.nodes import MAIN, Graph, Node, post_order


class Draft:
    """A working copy of `graph`. `finish` drops whatever the changes left unused."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes = dict(graph.nodes)

    def update(self, node_id: str, **fields: Any) -> None:
        self.nodes[node_id] = self.nodes[node_id]._replace(**fields)

    def add(self, node: Node) -> str:
        """Adds a node under an id made from `node.id` that no node has had before."""
        new_id = f"{node.id}#{self.graph.depth + 1}"
        while new_id in self.nodes:
            new_id += "'"
        self.nodes[new_id] = node._replace(id=new_id)
        return new_id

    def live(self) -> list[Node]:
        nodes = self.nodes
        return [nodes[i] for i in post_order(self.graph.functions, lambda i: nodes[i].references)]

    def calls_of(self, function_id: str) -> list[Node]:
        return [node for node in self.live() if node.callee == function_id]

    def redirect(self, replacements: Mapping[str, str]) -> None:
        """Whoever read a key reads its value instead, and a `let` that bound a key goes."""
        targets = dict(replacements)
        for node in self.nodes.values():
            if node.kind == "let" and node.inputs[0] in replacements:
                targets[node.id] = node.inputs[1]

        def final(node_id: str) -> str:
            while node_id in targets:
                node_id = targets[node_id]
            return node_id

        for node in list(self.nodes.values()):
            if node.id in targets or targets.keys().isdisjoint(node.references):
                continue
            if node.kind == "function":
                self.set_result(node.id, final(node.result))
            else:
                inputs = tuple(map(final, node.inputs))
                self.update(node.id, inputs=inputs, callee=final(node.callee))

    def set_result(self, function_id: str, result: str) -> None:
        self.update(function_id, inputs=(*self.nodes[function_id].params, result))

    def unbind(self, ids: set[str]) -> None:
        """Removes the `let`s of these nodes; their readers then read them directly."""
        lets = [n for n in self.nodes.values() if n.kind == "let" and n.inputs[0] in ids]
        self.redirect({let.id: let.inputs[1] for let in lets})

    def inline(self, call_id: str) -> None:
        """Puts the body of a function that has this one call in the call's place. Ids are kept."""
        call = self.nodes[call_id]
        function = self.nodes[call.callee]
        for node in list(self.nodes.values()):
            if node.scope == function.id:
                self.update(node.id, scope=call.scope)
        arguments = dict(zip(function.params, call.inputs, strict=True))
        self.redirect({**arguments, call.id: function.result})

    def finish(self) -> Graph:
        roots = _roots(self.graph)
        was_used = _used(self.graph.nodes, roots)
        while self._tidy(roots, was_used):
            pass
        kept = post_order(roots, lambda i: self.nodes[i].references)
        nodes = {node_id: self.nodes[node_id] for node_id in kept}
        # A constant that several functions share may have lost the one that it was filed under.
        for node in list(nodes.values()):
            for operand in node.inputs:
                if nodes[operand].scope and nodes[operand].scope not in nodes:
                    scope = node.id if node.kind == "function" else node.scope
                    nodes[operand] = nodes[operand]._replace(scope=scope)
        functions = [n.id for n in nodes.values() if n.kind == "function" and not n.scope]
        return Graph(nodes, tuple(sorted(functions)), self.graph.native, depth=self.graph.depth + 1)

    def _tidy(self, roots: list[str], was_used: set[str]) -> bool:
        """One round of removing what the edit orphaned. What was unused before it stays."""
        live = [self.nodes[i] for i in post_order(roots, lambda i: self.nodes[i].references)]
        orphans = was_used - _used(self.nodes, roots)
        unbound = {n.inputs[0] for n in live if n.kind == "let" and n.inputs[0] in orphans}
        if unbound:
            self.unbind(unbound)
            return True
        readers: dict[str, list[Node]] = {}
        for node in live:
            for source in node.references:
                readers.setdefault(source, []).append(node)
        for function in (node for node in live if node.kind == "function"):
            users = [n for n in readers.get(function.id, []) if n.kind != "let"]
            if any(n.kind != "call" or function.id in n.inputs for n in users):
                continue  # it is passed around as a value, so its signature must stay
            if (
                self._drop_params(function, users, orphans)
                or self._drop_results(function, users, readers)
                or self._drop_empty(function, users)
            ):
                return True
        return False

    def _drop_params(self, function: Node, calls: list[Node], orphans: set[str]) -> bool:
        keep = [i for i, param in enumerate(function.params) if param not in orphans]
        if len(keep) == len(function.params):
            return False
        self.update(function.id, inputs=(*(function.params[i] for i in keep), function.result))
        for call in calls:
            self.update(call.id, inputs=tuple(call.inputs[i] for i in keep))
        return True

    def _drop_results(
        self, function: Node, calls: list[Node], readers: Mapping[str, list[Node]]
    ) -> bool:
        """Narrows a partition's tuple of results to those that it computes and someone reads."""
        result = self.nodes[function.result]
        if "Compiler" not in function.attrs or result.kind != "tuple" or len(calls) != 1:
            return False
        call = calls[0]
        items = readers.get(call.id, [])
        if not items or any(item.kind != "getitem" for item in items):
            return False
        arguments = dict(zip(function.params, call.inputs, strict=True))
        fields = {item.id: result.inputs[item.attrs["index"]] for item in items}
        passed = {item: arguments[field] for item, field in fields.items() if field in arguments}
        if passed and self._touched(function, result):
            self.redirect(passed)
            return True
        wanted = [field for field in dict.fromkeys(result.inputs) if field in fields.values()]
        before = self.graph.consumers.get(call.id, [])
        lost_reader = any(reader not in fields for reader in before)
        if len(wanted) == len(result.inputs) or not (lost_reader or self._touched(result)):
            return False
        if len(wanted) == 1:
            self.set_result(function.id, wanted[0])
            self.redirect(dict.fromkeys(fields, call.id))
        else:
            self.update(result.id, inputs=tuple(wanted))
            for item, field in fields.items():
                self.update(item, attrs={"index": wanted.index(field)})
        return True

    def _drop_empty(self, function: Node, calls: list[Node]) -> bool:
        """A function that the edit left with nothing to compute is not called any more."""
        if not calls or not self._touched(function):
            return False
        if function.result in function.params:
            position = function.params.index(function.result)
            self.redirect({call.id: call.inputs[position] for call in calls})
        elif self.nodes[function.result].kind == "constant":
            self.redirect({call.id: function.result for call in calls})
        else:
            return False
        return True

    def _touched(self, *nodes: Node) -> bool:
        return any(self.graph.nodes.get(node.id) is not node for node in nodes)


def _roots(graph: Graph) -> list[str]:
    """@main, and the functions that it did not use to begin with."""
    used = graph.upstream([MAIN])
    return [name for name in graph.functions if name == MAIN or name not in used]


def _used(nodes: Mapping[str, Node], roots: list[str]) -> set[str]:
    """The nodes that a result depends on; being bound or declared is no use."""

    def needs(node_id: str) -> tuple[str, ...]:
        node = nodes[node_id]
        if node.kind == "let" and nodes[node.inputs[0]].kind == "ref":
            return node.inputs  # kept for its effect
        return node.inputs[-1:] if node.kind in ("let", "function") else node.references

    return set(post_order(roots, needs))
