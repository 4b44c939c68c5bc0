"""TVM's PyTorch importer, with fixes to its private converters. Importing this imports torch."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tvm import relax
from tvm.relax.frontend.torch.exported_program_translator import ExportedProgramImporter

_HALVES = ("float16", "bfloat16")
# TVM makes the result of these float32, whatever they are given. Each has its bias at this place.
_PRODUCTS = {"addmm.default": 0, "convolution.default": 2, "mm.default": None, "bmm.default": None}


class FixedImporter(ExportedProgramImporter):
    def create_convert_map(self) -> dict[str, Any]:
        converters: dict[str, Any] = super().create_convert_map()
        products = {n: partial(self._product, converters[n], at) for n, at in _PRODUCTS.items()}
        return converters | products

    def _product(self, convert: Callable[[Any], Any], bias_at: int | None, node: Any) -> Any:
        """In half precision PyTorch sums in float32, the bias too, and rounds the result."""
        dtype = str(getattr(node.meta.get("val"), "dtype", "")).removeprefix("torch.")
        if dtype not in _HALVES:
            return convert(node)
        emit, bias = self.block_builder.emit, None if bias_at is None else node.args[bias_at]
        if bias is None:
            return emit(relax.op.astype(convert(node), dtype))
        narrow, self.env[bias] = self.env[bias], emit(relax.op.astype(self.env[bias], "float32"))
        result, self.env[bias] = convert(node), narrow
        return emit(relax.op.astype(result, dtype))

    def _process_derived_symbol(self, symbol: Any, variables: Any) -> Any:
        """TVM would make a variable named "4" of a size that the export found to be fixed."""
        if symbol.is_Integer:
            return str(symbol), int(symbol)
        return super()._process_derived_symbol(symbol, variables)

    def _cat(self, node: Any) -> Any:
        """PyTorch skips operands of shape (0,), which is how a transformer's KV cache starts."""
        if kept := [x for x in node.args[0] if not _is_empty_vector(x)]:
            node.args = (kept, *node.args[1:])
        return super()._cat(node)

    def _cumsum(self, node: Any) -> Any:
        return super()._cumsum(_with_result_dtype(node))

    def _cumprod(self, node: Any) -> Any:
        return super()._cumprod(_with_result_dtype(node))


def _is_empty_vector(node: Any) -> bool:
    shape = list(getattr(node.meta.get("val"), "shape", ()))
    return len(shape) == 1 and isinstance(shape[0], int) and shape[0] == 0


def _with_result_dtype(node: Any) -> Any:
    """PyTorch accumulates bools and integers in int64, and TVM in the operand's dtype."""
    if (result := node.meta.get("val")) is not None:
        node.kwargs = {**node.kwargs, "dtype": result.dtype}
    return node
