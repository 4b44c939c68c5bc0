"""From a kernel's TIR to its cache entry, whose key is the fully lowered TIR that LLVM is given.

Strategies, legalizations, passes, intrinsic rules and TVM's Python all act before that point. So
whatever they do is in the key, and no list of them has to be complete.
"""

import ctypes
import hashlib
import logging
import os
import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import tvm

from relay_explorer.dialects.common import kernel_code
from relay_explorer.dialects.common.cache_key import tvm_build
from relay_explorer.dialects.common.environment import Registries
from relay_explorer.dialects.protocol.child import in_child
from relay_explorer.dialects.protocol.compiler import Jobs, LoweredKernel

_log = logging.getLogger(__name__)
_FORMAT = "lowered TIR 1"  # of cache entries
_CODEGEN = "target.build.llvm"
_CODEGEN_HOOKS = (_CODEGEN, "tvm.codegen.llvm.")
_LLVM_FACTS = ("target.llvm_version_major", "target.llvm_get_system_triple")
_HOST_CPU = "target.llvm_get_system_cpu"
_SYMBOL = "TGlobalSymbol"
_IMPORTED_FILE = re.compile(r'\.(ll|bc)"')  # pragma_import_llvm takes a path, and reads the file


@in_child
def lower(
    build: Callable[[], Any], registries: Registries, *, ir: tuple[bytes, ...], tir: bytes
) -> LoweredKernel:
    """Runs `build`, which makes one LLVM module under the current PassContext, up to codegen.

    The entry holds `ir`, `tir` and the object file. The symbol in `build` must identify `ir`.
    """
    context, facts = tvm.transform.PassContext.current(), _codegen_facts(registries)
    built, calls = _without_codegen(build)
    if facts is None or len(calls) != 1 or built != calls[0].placeholder:
        _log.info("A kernel is not cached, since TVM's LLVM codegen has been replaced")
        return LoweredKernel(None, partial(_entry, build, context, (*ir, tir)), _object_file)
    module, target, _, _ = call = calls[0]
    text = str(tvm.ir.save_json(module))  # exact, where a structural hash takes -0.0 for 0.0
    key = hashlib.sha256(repr((_FORMAT, facts, str(target), tir, text)).encode()).hexdigest()
    return LoweredKernel(
        None if _IMPORTED_FILE.search(text) else key,
        partial(_entry, call.run, context, (*ir, tir)),
        _object_file,
    )


@in_child
def lower_together(build: Callable[[], Any], registries: Registries) -> tuple[Any, Jobs]:
    """As `lower`, for a whole module: what `build` returns, and by symbol the functions it lacks.

    Only LLVM gets them one at a time, so every pass sees what it does in a plain build.
    """
    if _codegen_facts(registries) is None:
        return build(), {}
    context, (built, calls) = tvm.transform.PassContext.current(), _without_codegen(build)

    def job(call: _Codegen, name: Any) -> LoweredKernel:
        alone = tvm.IRModule({name: call.module[name]}, attrs=call.module.attrs)
        make_entry = partial(_entry, call._replace(module=alone).run, context, ())
        return LoweredKernel(None, make_entry, _object_file)

    names = ((call, name) for call in calls for name in call.module.functions)
    return built, {str(name.name_hint): partial(job, call, name) for call, name in names}


class _Codegen(NamedTuple):
    """A call that was put off. `scope` is the target that was entered, if any."""

    module: Any
    target: Any
    scope: Any
    placeholder: Any

    def run(self) -> Any:
        with self.scope or nullcontext():
            return tvm.get_global_func(_CODEGEN)(self.module, self.target)


def _without_codegen(build: Callable[[], Any]) -> tuple[Any, list[_Codegen]]:
    codegen = tvm.get_global_func(_CODEGEN)
    register = getattr(tvm, "register_global_func", None) or tvm.register_func
    calls: list[_Codegen] = []

    def postpone(module: Any, target: Any) -> Any:
        placeholder = tvm.get_global_func("codegen.LLVMModuleCreate")(str(target), "placeholder")
        scope = tvm.target.Target.current(allow_none=True)
        calls.append(_Codegen(module, target, scope, placeholder))
        return placeholder

    register(_CODEGEN, postpone, override=True)
    try:
        return build(), calls
    finally:
        register(_CODEGEN, codegen, override=True)


def _entry(make_library: Callable[[], Any], context: Any, parts: tuple[bytes, ...]) -> bytes:
    with context:
        library = make_library()
    save = getattr(library, "write_to_file", None) or library.save
    return kernel_code.pack_entry(*parts, save_object=save)


def _object_file(entry: bytes) -> bytes:
    return kernel_code.unpack_entry(entry)[-1]


@cache
def _codegen_facts(registries: Registries) -> tuple[object, ...] | None:
    """What codegen depends on besides its arguments. None if that includes Python."""
    functions = registries.global_functions()
    hooks = {name: at for name, at in functions.items() if name.startswith(_CODEGEN_HOOKS)}
    libraries = {name: _library(registries.code_address(at)) for name, at in hooks.items()}
    if any(map(registries.callback_address, hooks.values())) or not all(libraries.values()):
        return None
    return (
        [(name, tvm_build(Path(path))) for name, path in sorted(libraries.items())],
        [str(tvm.get_global_func(n)()) for n in (*_LLVM_FACTS, _HOST_CPU) if n in functions],
        sorted((str(op.name), str(op.get_attr(_SYMBOL))) for op in registries.ops_with(_SYMBOL)),
    )


def _library(code_address: int) -> str:
    """The file that holds this code, or ""."""
    info = (ctypes.c_char_p * 4)()  # Dl_info, which starts with the path
    found = ctypes.CDLL(None).dladdr(ctypes.c_void_p(code_address), info)
    return os.fsdecode(info[0] or b"") if found else ""
