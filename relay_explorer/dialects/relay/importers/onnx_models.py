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
from relay_explorer.dialects.unsupported import unsupported
from relay_explorer.graph.types import TensorType


def read(model: Any, inputs: Mapping[str, TensorType]) -> Imported:
    _provide_mapping()
    warnings.simplefilter("ignore")
    shapes = {name: type_.shape for name, type_ in inputs.items()}
    dtypes = {name: type_.dtype for name, type_ in inputs.items()}
    try:
        module, params = relay.frontend.from_onnx(model, shapes, dtypes, freeze_params=True)
    except tvm.error.OpNotImplemented as problem:
        _, found, ops = str(problem).partition("frontend ONNX: ")
        if found:
            raise unsupported("ONNX", ops.split(", ")) from None
        raise
    return Imported(reader.read(module, params))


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
