"""External codegens and reproducers, for Relay."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import tvm
from tvm import relay

from relay_explorer.dialects.common import pattern_trees, pickle_codegen
from relay_explorer.dialects.protocol.partitioning import Partitioner, Rules
from relay_explorer.dialects.relay import ir, partitioning
from relay_explorer.dialects.relay.build.external_codegens import has_codegen as has_codegen
from relay_explorer.dialects.relay.ir import module_json
from relay_explorer.dialects.relay.ir.listing import printable
from relay_explorer.dialects.relay.partitioning import backends as backends
from relay_explorer.graph.nodes import Graph
from relay_explorer.graph.offloading import Conventions
from relay_explorer.graph.plan import Options

_HOOKS = ("", ".optimize", ".constant_updater")

CONVENTIONS = Conventions(
    "tvmgen_default_", {"Primitive": 1, "Inline": 1}, needs_composites=False, embeds_constants=True
)


def partitioner(graph: Graph, rules: Rules) -> Partitioner:
    return partitioning.Partitioner(graph, rules)


def pattern_sources(values: Sequence[object]) -> list[str]:
    return pattern_trees.sources(partitioning.PATTERNS, values)


def one_for_each_call(graph: Graph) -> Graph:
    return graph  # PartitionGraph makes a function for each region


def reproducer(graph: Graph) -> dict[str, bytes]:
    module = ir.write(graph)
    return {
        "module.json": module_json.save(module).encode(),
        "module.txt": printable(module, graph).astext(show_meta_data=False).encode(),
    }


def plain_target(options: Options) -> Any:
    return options.target


def registered_code(backends: Sequence[str]) -> bytes:
    calls = {}
    empty = relay.Function([], relay.Tuple([]))
    for name in (f"relay.ext.{backend}{hook}" for backend in backends for hook in _HOOKS):
        if function := tvm.get_global_func(name, allow_missing=True):
            arguments = (empty, "") if name.endswith("updater") else (empty,)
            calls[name] = partial(function, *arguments)
    return pickle_codegen.pickled(calls)
