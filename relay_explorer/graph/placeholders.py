"""Which results rest on something that the source did not hold."""

from __future__ import annotations

from collections.abc import Iterable

from relay_explorer.errors import BuildError
from relay_explorer.graph.nodes import MAIN, Graph, Node, post_order

_NAMED = 3


def is_placeholder(node: Node) -> bool:
    if node.kind == "function":
        # A prebuilt kernel only ever runs from its own library, so its results are real.
        return "Placeholder" in node.attrs and "Prebuilt" not in node.attrs
    return node.value is not None and node.value.placeholder


def behind(graph: Graph, ids: Iterable[str] = (MAIN,)) -> list[Node]:
    """The placeholders that these nodes' values depend on."""
    nodes = graph.nodes

    def needs(node_id: str) -> Iterable[str]:
        node = nodes[node_id]
        if node.kind == "argument":  # its value comes from the calls of its function
            calls = (nodes[i] for i in graph.consumers.get(node.scope, ()))
            return [i for call in calls if call.callee == node.scope for i in call.inputs]
        if node.kind == "function":
            return () if is_placeholder(node) else (node.result,)
        return node.references

    return [nodes[i] for i in post_order(ids, needs) if is_placeholder(nodes[i])]


def caveat(graph: Graph, ids: Iterable[str] = (MAIN,)) -> str | None:
    """What to tell beside the values of these nodes, if anything."""
    found = [node.id for node in behind(graph, ids)]
    if not found:
        return None
    more = f" and {len(found) - _NAMED} more" if len(found) > _NAMED else ""
    listed = ", ".join(found[:_NAMED]) + more
    return f"depends on {'a placeholder' if len(found) == 1 else 'placeholders'} ({listed})"


def refuse_prebuilt(graph: Graph) -> None:
    """A kernel that is known only by its name cannot be compiled again."""
    for name in graph.functions:
        if "Prebuilt" in graph.nodes[name].attrs:
            raise BuildError(
                f"The library did not hold the ops of {name}, so it cannot be built again: it runs "
                "only as it was opened, with any weights. For more, open the module itself.",
                node=name,
            )
