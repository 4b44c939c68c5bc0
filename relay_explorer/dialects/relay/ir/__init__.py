"""Between Relay modules and graphs. Implements `protocol.ir.IR`."""
# ruff: noqa: F401

from dataclasses import replace
from typing import Any

import numpy as np
import tvm
from tvm import relay

from relay_explorer.deep_stack import on_deep_stack
from relay_explorer.dialects.common.broadcasting import broadcasts
from relay_explorer.dialects.protocol.importers import is_stored_apart
from relay_explorer.dialects.relay.ir import arrays, module_json, old_json
from relay_explorer.dialects.relay.ir.attrs import attrs_of, with_attrs, with_operand_values
from relay_explorer.dialects.relay.ir.inference import infer, infer_op, same_attrs
from relay_explorer.dialects.relay.ir.listing import print_module, write
from relay_explorer.dialects.relay.ir.naming import names
from relay_explorer.dialects.relay.ir.reader import read
from relay_explorer.dialects.relay.ir.shape_checks import shape_error
from relay_explorer.dialects.relay.ir.writer import ModuleWriter
from relay_explorer.graph.nodes import Graph
from relay_explorer.graph.tensors import Tensor


def accepts(source: object) -> bool:
    return isinstance(source, tvm.IRModule | relay.Expr | relay.TupleWrapper)


def params(graph: Graph) -> dict[str, Any]:
    nodes = (node for node in graph.constants if node.kind == "param")
    return {node.name: arrays.to_tvm(node.value.array()) for node in nodes if node.value}


def to_json(graph: Graph) -> str:
    placeholder = Tensor(np.zeros((), "float32"))
    apart = (n for n in graph.constants if n.kind == "constant" and is_stored_apart(n))
    nodes = {**graph.nodes, **{node.id: node._replace(value=placeholder) for node in apart}}
    module = ModuleWriter(replace(graph, nodes=nodes)).module
    return on_deep_stack(lambda: module_json.save(module))


def from_json(text: str) -> Any:
    return on_deep_stack(lambda: old_json.load(text))
