"""From a node to its kernel, or to the reason why it has none."""

from __future__ import annotations

from relay_explorer.errors import ExplorerError
from relay_explorer.graph.nodes import HOST, Graph, Node
from relay_explorer.graph.plan import NOP, Kernel, Plan

_FATES = {
    "folded": "was folded into a constant at build time, so no kernel computes it",
    "no-op": "is a no-op: its output shares its input's memory, and no kernel runs",
    "removed": "was removed by the build, since it changes nothing or nothing needs it",
    "unknown": "could not be followed through the build, so its kernel is unknown",
}


def kernel_of(graph: Graph, plan: Plan, ref: str) -> Kernel:
    """`ref` is a node's id, or a kernel's name with or without its module's prefix."""
    if isinstance(ref, str) and ref not in graph.nodes:
        for name, kernel in plan.kernels.items():
            if ref in (name, name[max(name.find("fused"), 0) :]):
                return kernel
    node = graph.find(ref)
    symbol = graph.nodes[node.callee or node.id].attrs.get("global_symbol", "")
    if symbol in plan.kernels:
        return plan.kernels[symbol]
    node = computing_op(graph, node)
    if node.kind != "op":
        readers = ", ".join(graph.consumers[node.id][:4])
        raise ExplorerError(
            f"No kernel computes {node.id}: its kind is {node.kind}."
            + (f" It is read by {readers}." if readers else ""),
            node=node.id,
        )
    step = plan.main_step(node.id, node.op)
    if step is None or plan.steps[step].kernel == NOP:
        status = plan.status.get(node.id, "unknown")
        fate = _FATES.get(status, _FATES["unknown"])
        if status == "folded" and graph.upstream([node.id]) & {n.id for n in graph.inputs}:
            fate = "was folded into another op's weights at build time, so it needs no kernel"
        raise ExplorerError(f"{node.id} ({node.op}) {fate}.", node=node.id)
    return plan.kernels[plan.steps[step].kernel]


def computing_op(graph: Graph, node: Node) -> Node:
    """The op behind a field, a variable or a call; else the node at which that trail ends."""
    seen = set()
    while node.id not in seen:
        seen.add(node.id)
        if node.kind in ("let", "var", "function"):
            node = graph.nodes[node.inputs[-1]]
        elif node.kind == "call":
            node = graph.nodes[node.callee]
        elif node.kind == "getitem":
            whole = computing_op(graph, graph.nodes[node.inputs[0]])
            literal = whole.kind == "tuple"
            node = graph.nodes[whole.inputs[node.attrs["index"]]] if literal else whole
    return node


def why_no_source(plan: Plan, kernels: list[Kernel], lang: str) -> str:
    if plan.kernels and not any(kernel.languages for kernel in plan.kernels.values()):
        return "An exported library holds no source. Open its module, or what relay.build returned."
    if not plan.kernels:
        return "This build has no kernels: nothing is left to compute at run time."
    if not kernels:
        return f"No kernel of this build has {lang} source. Another target may give it."
    kernel = kernels[0]
    offered = f"{kernel.name} has no {lang} source; it has: {', '.join(kernel.languages)}."
    if kernel.note:
        return f"{offered}\n{kernel.note}"
    unbuilt = kernel.backend != HOST and plan.problem is not None
    return f"{offered}\n{plan.problem}" if unbuilt else offered
