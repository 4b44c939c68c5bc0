"""Serializes a module as JSON without its weights, to send it out of a child process."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import tvm
from tvm import relay

from relay_explorer.deep_stack import on_deep_stack
from relay_explorer.dialects.common import compressed_json
from relay_explorer.dialects.protocol.passes import SerializedModule
from relay_explorer.dialects.relay.internals import private_api
from relay_explorer.dialects.relay.ir import module_json, naming, reader
from relay_explorer.dialects.relay.ir.exprs import Expr, Scan
from relay_explorer.graph.nodes import Graph
from relay_explorer.graph.recipes import Recipe
from relay_explorer.graph.tensors import Tensor

_SPAN = re.compile(r'"span": "\d+"')


def shallow_copy(module: Any) -> Any:
    return tvm.IRModule(module.functions, module.type_definitions, module.attrs)


def without_weights(module: Any, scan: Scan) -> Any:
    """A copy with one placeholder scalar for all constants. `scan` then mirrors the copy."""
    placeholder = tvm.nd.array(0)
    constants = {expr for expr in scan.order if expr.kind == "constant"}
    for expr in constants:
        expr.address = scan.handles.keep(relay.Constant(placeholder, scan.handles.wrap(expr.span)))
    copy = shallow_copy(module)
    scan.store(copy, constants)
    return copy


def pack(
    module: Any,
    recipe: Callable[[Expr], Recipe],
    origins: Mapping[int, tuple[str, ...]],
    *,
    spans: bool,
) -> SerializedModule:
    """`origins` is keyed by address; the result by post-order position, which JSON preserves."""
    scan = Scan(module)
    values = {at: recipe(e) for at, e in enumerate(scan.order) if e.kind == "constant"}
    known = {at: origins[e.address] for at, e in enumerate(scan.order) if e.address in origins}
    text = module_json.save(without_weights(module, scan))
    text = text if spans else _SPAN.sub('"span": "0"', text)
    return SerializedModule(compressed_json.compress(text), values, known)


def unpack(
    serialized: SerializedModule, tensor: Callable[[Recipe], Tensor]
) -> tuple[Graph, dict[str, tuple[str, ...]]]:
    load_json = private_api.load_json
    module = on_deep_stack(lambda: compressed_json.load_pass_result(serialized.module, load_json))
    position = {expr.address: at for at, expr in enumerate(Scan(module).order)}
    values = {at: tensor(recipe) for at, recipe in serialized.values.items()}

    def filled(graph: Graph) -> Graph:
        nodes = dict(graph.nodes)
        for node in graph.nodes.values():
            if node.kind == "constant":
                value = values[position[node.native.address]]
                nodes[node.id] = node._replace(value=value, type=value.type)
        return replace(graph, nodes=nodes)

    # What prints inline depends on the real value.
    graph = filled(reader.read(module, {}, lambda interim: naming.names(filled(interim))))
    origins = {
        i: serialized.origins.get(position[n.native.address]) for i, n in graph.nodes.items()
    }
    return graph, {i: sources for i, sources in origins.items() if sources}
