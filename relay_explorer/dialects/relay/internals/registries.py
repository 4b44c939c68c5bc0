"""Reads TVM's registries by address, under either FFI. Implements `environment.Registries`.

A reference that TVM returns here is never released, so no other object can get its address.
"""

import ctypes
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import tvm
from tvm import relay
from tvm._ffi.base import _LIB, check_call

from relay_explorer.dialects.common.environment import intrinsic_keys, words
from relay_explorer.dialects.relay.internals.c_api import address, wrap

_NULL, _OBJECT, _FUNCTION, _STRING = 4, 8, 10, 11
# Keeps the GIL, which a busy thread would otherwise take for 5 ms at each of thousands of calls.
_API = ctypes.PyDLL(_LIB._name, handle=_LIB._handle)
_STRATEGY = "FTVMStrategy"
_RELAY_KEYS = (
    *(_STRATEGY, "FTVMCompute", "FShapeFunc", "FTVMLegalize", "FTVMAlterOpLayout"),
    *("FTVMQnnLegalize", "FTVMQnnCanonicalize", "FInferCorrectLayout", "TOpPattern"),
    *("FScaleAxisForwardPrep", "FScaleAxisForwardRewrite", "FScaleAxisBackwardPrep"),
    *("FScaleAxisBackwardTransform", "TOpIsStateful", "TNonComputational", "TReshapeOp"),
    "TShapeDataDependent",
)
# A packed function is an object header, a pointer to its code, and for a callback from C the C
# function and its resource, which is the Python object.
_CODE, _RESOURCE = 2, 4

packed = tvm.runtime.convert
_probe = packed(lambda: None)


def global_functions() -> dict[str, int]:
    count, names = ctypes.c_uint(), ctypes.POINTER(ctypes.c_char_p)()
    check_call(_API.TVMFuncListGlobalNames(ctypes.byref(count), ctypes.byref(names)))
    handle, functions = ctypes.c_void_p(), {}
    get, out = _API.TVMFuncGetGlobal, ctypes.byref(handle)
    for name in names[: count.value]:
        get(name, out)
        functions[name.decode(errors="replace")] = handle.value or 0
    return functions


def op_attributes(targets: Sequence[Any]) -> tuple[list[Any], list[int]]:
    ops = _ops(len(tvm.get_global_func("ir.ListOpNames")()))
    has_key, get = tvm.get_global_func("ir.OpHasAttr"), "ir.OpGetAttr"
    graph_ops, intrinsics = ops["relay"], ops["tir"]
    wanted = [(key, graph_ops) for key in _RELAY_KEYS]
    wanted += [(key, intrinsics) for key in intrinsic_keys(targets)]
    some_op = relay.op.get("add")
    found = {key: _call_each(get, group, key) for key, group in wanted if has_key(some_op, key)}
    found["type relations"] = _call_each("node.NodeGetAttr", graph_ops, "op_type")
    strategies = [value for _, kind, value in found[_STRATEGY] if kind == _OBJECT]
    for index, target in enumerate([*targets, _folding_target()]):
        with target:
            generic = [*strategies, *_named_generic_functions()]
            found[f"strategies {index}"] = _call_each("target.GenericFuncGetPackedFunc", generic)
    functions = [value for rows in found.values() for _, kind, value in rows if kind == _FUNCTION]
    return list(found.items()), functions


def ops_with(key: str) -> list[Any]:
    groups = _ops(len(tvm.get_global_func("ir.ListOpNames")())).values()
    rows = _call_each("ir.OpGetAttr", [op for group in groups for op in group], key)
    return [wrap(op) for op, _, _ in rows]


@cache
def _ops(_count: int) -> dict[str, list[int]]:
    """Ops are only ever added, so their count tells when to list them again."""
    ops: dict[str, list[int]] = {"relay": [], "tir": [], "relax": []}
    for name in map(str, tvm.get_global_func("ir.ListOpNames")()):
        ops.get(name.partition(".")[0], ops["relay"]).append(address(tvm.ir.Op.get(name)))
    return ops


@cache
def _folding_target() -> Any:
    return tvm.target.Target("llvm")


@cache
def _named_generic_functions() -> list[int]:
    """Those that TVM calls by name, and not as an op's strategy."""
    names = {getattr(value, "generic_func_name", "") for value in vars(relay.op.strategy).values()}
    names = names - {""} | {"schedule_injective"}
    return [address(tvm.target.get_native_generic_func(name)) for name in sorted(names)]


def _call_each(name: str, objects: list[int], key: str = "") -> list[tuple[int, int, int]]:
    """Each object for which the global function returns something, with its type code and value."""
    function, text = tvm.get_global_func(name), ctypes.create_string_buffer(key.encode())
    values = (ctypes.c_int64 * 2)(0, ctypes.addressof(text))
    result, kind = ctypes.c_int64(), ctypes.c_int()
    arguments = (values, (ctypes.c_int * 2)(_OBJECT, _STRING), 2 if key else 1)
    call = (ctypes.c_void_p(address(function)), *arguments, *map(ctypes.byref, (result, kind)))
    # A cell that replaces an op's attribute waits for the GIL while it holds the registry's lock.
    runs_cells = threading.current_thread() is threading.main_thread()
    rows, invoke = [], (_API if runs_cells else _LIB).TVMFuncCall
    for obj in objects:
        values[0] = obj
        if failure := invoke(*call):
            check_call(failure)
        if kind.value != _NULL:
            rows.append((obj, kind.value, result.value))
    return rows


def function_address(value: object) -> int:
    return address(value) if isinstance(value, tvm.runtime.PackedFunc) else 0


def code_address(function: int) -> int:
    return words(function, _CODE + 1)[_CODE]


def callback_address(function: int) -> int:
    is_callback = code_address(function) == _callback_code()
    return words(function, _RESOURCE + 1)[_RESOURCE] if is_callback else 0


@cache
def _callback_code() -> int:
    return code_address(address(_probe))
