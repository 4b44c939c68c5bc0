"""Compiles one Relax kernel by itself, and prints its source."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from relay_explorer.dialects.common import compressed_json, kernel_code, machine_code
from relay_explorer.dialects.common.build_options import pass_context
from relay_explorer.dialects.common.kernel_code import Codes
from relay_explorer.dialects.common.structural_map import structural_map
from relay_explorer.dialects.protocol.compiler import LoweredKernel
from relay_explorer.dialects.relax.build.options import make_target
from relay_explorer.dialects.relax.internals import moved, registries
from relay_explorer.dialects.relax.ir.exprs import is_constant, key, leaves
from relay_explorer.dialects.relax.ir.naming import identifier
from relay_explorer.dialects.relax.ir.writer import ModuleWriter
from relay_explorer.graph.nodes import Node, post_order
from relay_explorer.graph.plan import Kernel, Options, Plan

ENTRY = "kernel"
_PREAMBLE = re.compile(r"\A(#.*\n|\n)*|\n+# Metadata omitted.*\Z")


def callees(module: tvm.IRModule, name: str) -> list[str]:
    names: list[str] = []
    collect = (tvm.ir.GlobalVar, lambda var: names.append(str(var.name_hint)))
    tvm_ffi.structural_walk(module[name].body, collect)
    return names


def extract(module: tvm.IRModule, name: str, may_call: bool = True) -> tvm.IRModule:
    """A module of this PrimFunc, renamed to ENTRY, and of the functions that it calls."""
    *helpers, _ = post_order([name], partial(callees, module)) if may_call else [name]
    functions = {module.get_global_var(n): module[n].without_attr("global_symbol") for n in helpers}
    return tvm.IRModule({**functions, ENTRY: module[name].without_attr("global_symbol")})


def named(kernel: tvm.IRModule, symbol: str) -> tvm.IRModule:
    functions = {v: f for v, f in kernel.functions.items() if v.name_hint != ENTRY}
    return tvm.IRModule({**functions, symbol: kernel[ENTRY].with_attr("global_symbol", symbol)})


def compile_alone(
    kernel: tvm.IRModule, symbol: str, options: Options, instruments: Sequence[Any] = ()
) -> LoweredKernel:
    """The kernel's cache entry has its TIR, then its object file."""
    build = partial(tvm.tirx.build, named(kernel, symbol), make_target(options))
    with pass_context(options, instruments):
        return machine_code.lower(build, registries, ir=(), tir=compressed_json.dumps(kernel))


def without_preamble(text: str) -> str:
    return _PREAMBLE.sub("", text)


def excerpt(written: ModuleWriter, ops: Sequence[str], name: str) -> str:
    """These ops as a function of what they read, with the fields and tuples between them."""
    graph, inside = written.graph, set(ops)

    def between(node_id: str) -> list[str]:
        return [i for i in graph.nodes[node_id].inputs if i in inside or links_ops(graph.nodes[i])]

    def links_ops(node: Node) -> bool:
        return node.kind in ("tuple", "getitem", "var") and not inside.isdisjoint(node.inputs)

    ids = [i for i in post_order(ops, between) if i in written.bindings]
    bound = {key(written.exprs[i]): written.exprs[i] for i in ids}
    weights = {key(written.exprs[n]): n for i in ids for n in graph.nodes[i].inputs}
    params: dict[int, Any] = {}
    read: set[int] = set()
    for leaf in (leaf for i in ids for leaf in leaves(written.bindings[i].value)):
        read.add(identity := key(leaf))
        if is_constant(leaf) and len(moved.data_of(leaf).shape) and identity not in params:
            meta = (
                graph.nodes[weights[identity]].attrs.get("meta", "") if identity in weights else ""
            )
            params[identity] = relax.Var(f"constant{meta}", leaf.ty)
        elif isinstance(leaf, relax.Var) and identity not in bound and not tvm.ir.is_prim_var(leaf):
            params[identity] = leaf

    def lifted(constant: Any) -> Any:
        return params.get(key(constant), constant)

    bindings = [
        relax.VarBinding(b.var, structural_map(b.value, (moved.Constant,), lifted))
        for b in map(written.bindings.__getitem__, ids)
    ]
    results = [var for identity, var in bound.items() if identity not in read]
    result = results[0] if len(results) == 1 else relax.Tuple(results)
    body = relax.SeqExpr([relax.BindingBlock(bindings)], result)
    function = relax.Function(list(params.values()), body, result.ty)
    return without_preamble(function.script(name=identifier(name), show_all_ty=False))


def source(plan: Plan, kernels: list[Kernel], lang: str, options: Options) -> str:
    if lang == "relax":
        return "\n\n".join({kernel.name: kernel.native.ir.decode() for kernel in kernels}.values())
    return kernel_code.lowered_source(
        kernels,
        lang,
        options,
        make_target(options),
        print_tir=_print_tir,
        build=partial(_build, options),
        build_c=partial(_build_c, options),
        c_omits="vectors or argument checks",
    )


def _merge(codes: Codes, unscheduled: bool = False) -> tvm.IRModule:
    module = tvm.IRModule()
    for name, code in codes.items():
        tir = (
            code.unscheduled
            if unscheduled and code.unscheduled and not code.replacement
            else code.tir
        )
        module.update(named(compressed_json.loads(tir), name))
    return module


def _print_tir(codes: Codes) -> str:
    module = _merge(codes)
    names = [*codes, *(v.name_hint for v in module.functions if v.name_hint not in codes)]
    return "\n\n".join(without_preamble(module[n].script(name=n)) for n in names)


def _build(options: Options, codes: Codes) -> tvm.runtime.Module:
    with pass_context(options):
        return tvm.tirx.build(_merge(codes), make_target(options))


def _build_c(options: Options, codes: Codes) -> tvm.runtime.Module:
    config = {"tirx.disable_vectorize": True, "tirx.disable_assert": True}
    with pass_context(options, config=config):
        return tvm.tirx.build(_merge(codes, unscheduled=True), tvm.target.Target("c", host="c"))
