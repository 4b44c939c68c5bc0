"""`from_onnx`, with today's `onnx` package."""

from __future__ import annotations

import importlib.util
import sys
import types
import warnings
from collections.abc import Mapping
from typing import Any

import tvm
from tvm import relay

from relay_explorer.dialects.protocol.sources import Imported
from relay_explorer.dialects.relay import reader
from relay_explorer.dialects.relay.inference import diagnosed
from relay_explorer.dialects.unsupported import unsupported
from relay_explorer.errors import LoadError
from relay_explorer.graph.types import TensorType


def read(model: Any, inputs: Mapping[str, TensorType]) -> Imported:
    _provide_mapping()
    _mend_reductions()
    _mend_gelu()
    warnings.simplefilter("ignore")
    shapes = {name: type_.shape for name, type_ in inputs.items()}
    dtypes = {name: type_.dtype for name, type_ in inputs.items()}
    try:
        with diagnosed(LoadError, "TVM's importer made an ill-typed module: "):
            module, params = relay.frontend.from_onnx(model, shapes, dtypes, freeze_params=True)
    except tvm.error.OpNotImplemented as problem:
        _, found, ops = str(problem).partition("frontend ONNX: ")
        if found:
            raise unsupported("ONNX", ops.split(", ")) from None
        raise
    return Imported(reader.read(module, params))


def _mend_reductions() -> None:
    """Where the axes are an input, as from opset 18, TVM reads only the first, or none."""
    from tvm.relay.frontend import onnx as frontend

    def convert(converter: Any, inputs: Any, attrs: dict[str, Any], params: Any) -> Any:
        if inputs[1] is not None:
            if not isinstance(inputs[1], relay.Constant):
                raise LoadError(f"TVM takes only constant axes for {converter.__name__}.")
            if axes := inputs[1].data.numpy().ravel().tolist():
                attrs = {**attrs, "axes": axes}
        if "axes" not in attrs and attrs.get("noop_with_empty_axes"):
            attrs = {**attrs, "axes": [0], "keepdims": False}  # its square or log is still taken
            return converter._impl_v1([relay.expand_dims(inputs[0], 0)], attrs, params)
        return converter._impl_v1([inputs[0]], attrs, params)

    for name in dir(frontend):
        if name.startswith("Reduce"):
            getattr(frontend, name)._impl_v13 = classmethod(convert)


def _mend_gelu() -> None:
    """TVM does not know the `approximate` of opset 20."""
    from tvm.relay.frontend.onnx import FastGelu, Gelu

    def convert(_: Any, inputs: Any, attrs: dict[str, Any], params: Any) -> Any:
        converter = FastGelu if attrs.get("approximate") == b"tanh" else Gelu
        return converter._impl_v1(inputs, attrs, params)

    Gelu._impl_v20 = classmethod(convert)


def _provide_mapping() -> None:
    """TVM imports `onnx.mapping`, which went in onnx 1.19."""
    import onnx

    if "onnx.mapping" not in sys.modules and importlib.util.find_spec("onnx.mapping") is None:
        mapping: Any = types.ModuleType("onnx.mapping")
        mapping.TENSOR_TYPE_TO_NP_TYPE = {
            code: onnx.helper.tensor_dtype_to_np_dtype(code)
            for code in onnx.helper.get_all_tensor_dtypes()
        }
        sys.modules["onnx.mapping"] = onnx.mapping = mapping
