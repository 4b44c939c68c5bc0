"""Makes weights arguments of the lowered entry, so that no build has to link them."""

import zlib
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from relay_explorer.dialects.common.structural_map import structural_map
from relay_explorer.dialects.relax.internals import moved
from relay_explorer.dialects.relax.ir import arrays
from relay_explorer.dialects.relax.ir.exprs import is_constant, key, relax_functions, with_body
from relay_explorer.dialects.relax.ir.types import is_large_tensor
from relay_explorer.dialects.relax.ir.writer import ModuleWriter


def lift(module: tvm.IRModule, entry: str, tensors: list[Any]) -> None:
    """Makes these constants the last parameters of the entry, whose kernels are settled by now."""
    function = module[entry]
    params = {key(t): relax.Var("weight", relax.TensorType(t.shape, str(t.dtype))) for t in tensors}

    def lifted(constant: Any) -> Any:
        value = moved.data_of(constant)
        return params.get(key(value), constant) if arrays.is_tensor(value) else constant

    body = structural_map(function.body, (moved.Constant,), lifted)
    module[entry] = with_body(function, body.blocks, body.body, list(params.values()))


class OriginalWeights:
    """The module's weights before the user's pipeline, which may write into them."""

    def __init__(self, written: ModuleWriter) -> None:
        large = (node for node in written.graph.constants if is_large_tensor(node.type))
        exprs = filter(is_constant, (written.exprs[node.id] for node in large))
        self._checksums = {key(t): _checksum(t) for t in map(moved.data_of, exprs)}

    def unchanged(self, tensor: Any) -> bool:
        return key(tensor) in self._checksums and self._checksums[key(tensor)] == _checksum(tensor)


def _checksum(tensor: Any) -> int:
    return zlib.crc32(arrays.view(tensor).reshape(-1).view("uint8").data)


def is_called(module: tvm.IRModule, entry: str) -> bool:
    names: list[str] = []
    for function in relax_functions(module).values():
        tvm_ffi.structural_walk(
            function.body, (tvm.ir.GlobalVar, lambda var: names.append(str(var.name_hint)))
        )
    return entry in names
