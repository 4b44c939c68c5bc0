"""Partitions: which codegens exist, and what they emitted."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import tvm
from tvm import relay

from relay_explorer.dialects.relay.fused import Fused, KernelCall
from relay_explorer.dialects.relay.kernels import Code, packed
from relay_explorer.dialects.relay.options import pass_context
from relay_explorer.errors import BuildError
from relay_explorer.graph.nodes import post_order
from relay_explorer.graph.plan import Kernel, Options

_LANGUAGES = {"c": "c", "llvm": "llvm"}


def has_codegen(backend: str) -> bool:
    if tvm.get_global_func(f"relay.ext.{backend}", allow_missing=True) is not None:
        return True
    return backend in tvm.target.Target.list_kinds()  # such as ccompiler, which hooks into lowering


def missing_codegen(backends: Iterable[str]) -> BuildError | None:
    absent = sorted({backend for backend in backends if not has_codegen(backend)})
    if not absent:
        return None
    return BuildError(
        f"This TVM has no codegen for {', '.join(map(repr, absent))}. Register one as "
        f"relay.ext.{absent[0]}, or call ex.to_host() to run its partitions on the CPU."
    )


def build_apart(fused: Fused, calls: Sequence[KernelCall], options: Options) -> Any:
    """The library of a module that only calls the partitions, through `relay.build` itself."""
    module, inputs, results = tvm.IRModule(), [], []
    for call in {call.symbol: call for call in calls}.values():
        function = fused.scan.handles.wrap(call.function.address)
        name = relay.GlobalVar(call.symbol)
        module[name] = function.with_attr("Inline", tvm.tir.IntImm("int32", 1))
        arguments = [relay.Var("input", param.checked_type) for param in function.params]
        inputs += arguments
        results.append(name(*arguments))
    module["main"] = relay.Function(inputs, relay.Tuple(results))
    with pass_context(options):
        return relay.build(module, options.target).get_lib()


def kernel(fused: Fused, call: KernelCall, library: Any) -> Kernel:
    """With the source of the module that implements it, if `library` has one that tells."""
    function = packed(fused.scan.handles.wrap(call.function.address))
    for module in post_order([library] if library else [], lambda m: m.imported_modules):
        if module.implements_function(call.symbol) and (text := _source(module)):
            language = _LANGUAGES.get(module.type_key, "json" if text[0] in "{[" else "device")
            return Kernel(call.symbol, call.backend, ("relay", language), Code(function, b"", text))
    return Kernel(call.symbol, call.backend, ("relay",), Code(function))


def _source(module: Any) -> str:
    try:
        return str(module.get_source()).strip()
    except tvm.TVMError:
        return ""
