"""Takes an `if` or a call out of a graph, so that a search can cut between the ops inside it."""

from relay_explorer.graph.edits import structure
from relay_explorer.graph.edits.draft import Draft
from relay_explorer.graph.nodes import MAIN, Graph, Node


def last(graph: Graph) -> Node | None:
    """The last `if` of @main, or its last call that can be inlined with no op copied."""

    def is_only_call(node: Node) -> bool:
        callee = graph.nodes[node.callee]
        is_plain = callee.kind == "function" and not callee.backend
        users = [i for i in graph.consumers[callee.id] if graph.nodes[i].kind != "let"]
        return is_plain and users == [node.id]

    used = graph.upstream([graph.main.result])
    nodes = (node for node in reversed(graph.order) if node.scope == MAIN and node.id in used)
    return next(
        (n for n in nodes if n.kind == "if" or (n.kind == "call" and is_only_call(n))), None
    )


def without(graph: Graph, node: Node, condition: bool | None = None) -> list[Graph]:
    """The graph with the call inlined, or with each branch that the `if` may take in its place.

    The ops keep their ids. The caller must infer the types.
    """
    if node.kind == "call":
        (draft := Draft(graph)).unbind({node.callee})
        draft.inline(node.id)
        return [draft.finish()]
    branches = (1, 2) if condition is None else (1 if condition else 2,)
    return [structure.delete(graph, node.id, keep=branch) for branch in branches]
