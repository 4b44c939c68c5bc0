"""The module's text, and the line of each node in it."""

import json
import logging
import re
from typing import Any

import tvm
from tvm import relay

from relay_explorer.deep_stack import on_deep_stack
from relay_explorer.dialects.relay.internals.c_api import Handles, address
from relay_explorer.dialects.relay.ir import module_json, naming
from relay_explorer.dialects.relay.ir.writer import ModuleWriter
from relay_explorer.graph.listing import Listing
from relay_explorer.graph.nodes import Graph

_log = logging.getLogger(__name__)
_DEFINITION = re.compile(r"\s*(%\d+) = ")
_MARK = re.compile("\x01(\\d+)\x02")


def write(graph: Graph) -> Any:
    """The typed module. Safe outside a child, since the graph has already passed inference."""
    return _typed(ModuleWriter(graph).module, graph)


def _typed(module: Any, graph: Graph) -> Any:
    if graph.errors or any(node.type is None for node in graph.constants):
        return module
    try:
        return on_deep_stack(lambda: relay.transform.InferType()(module))
    except tvm.TVMError:  # such as a free variable, which a build will report
        _log.info("Type inference failed; using the untyped module", exc_info=True)
        return ModuleWriter(graph).module


def print_module(graph: Graph) -> Listing:
    writer = ModuleWriter(graph, for_text=True)
    lines = _marked_lines(graph, writer)
    module = printable(_typed(writer.module, graph), graph)
    text = on_deep_stack(lambda: str(module))
    printed = naming.names(graph).printed
    starts: dict[str, int] = {}
    for number, line in enumerate(text.split("\n")):
        if match := _DEFINITION.match(line):
            starts.setdefault(match[1], number)
        elif line.startswith("def @"):
            starts.setdefault(line[4:].partition("(")[0].partition("[")[0], number)
    lines.update({i: starts[name] for i, name in printed.items() if name in starts})
    for node in reversed(graph.order):
        if node.kind == "let":
            lines[node.id] = lines.get(node.inputs[0], 0)
        elif node.id not in lines:
            lines[node.id] = min((lines.get(i, 0) for i in graph.consumers[node.id]), default=0)
    return Listing(text, lines)


def printable(module: Any, graph: Graph) -> Any:
    """TVM's printer crashes on a SequentialSpan, so each is replaced by its first span."""
    handles = Handles()
    spans = {getattr(node.native, "span", 0) for node in graph.order} - {0}
    if all(handles.type_key(span) != "SequentialSpan" for span in spans):
        return module
    document = json.loads(on_deep_stack(lambda: module_json.save(module)), strict=False)
    objects = document["nodes"]
    for index, saved in enumerate(objects):
        if saved["type_key"] == "SequentialSpan":
            parts = objects[int(saved["attrs"]["spans"])].get("data")
            objects[index] = objects[parts[0]] if parts else {"type_key": ""}
    return on_deep_stack(lambda: tvm.ir.load_json(json.dumps(document, ensure_ascii=False)))


def _marked_lines(graph: Graph, writer: ModuleWriter) -> dict[str, int]:
    """Finds each node's line by printing a marker as its annotation, which moves no line."""
    addresses = {**writer.addresses, **writer.variables}
    ids = [i for i in addresses if graph.nodes[i].scope and graph.nodes[i].kind != "constant"]
    marks = {addresses[node_id]: f"\x01{index}\x02" for index, node_id in enumerate(ids)}
    text = on_deep_stack(lambda: writer.module.astext(False, lambda e: marks.get(address(e), "")))
    lines: dict[str, int] = {}
    for number, line in enumerate(text.split("\n")[1:]):  # skip the version header
        for index in map(int, _MARK.findall(line)):
            if index < len(ids):
                lines.setdefault(ids[index], number)
    return lines
