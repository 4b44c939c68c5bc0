"""Imports the result of `torch.export`, with the symbolic sizes that it was exported with."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from relay_explorer.errors import LoadError
from relay_explorer.graph.source_model import SourceModel, SourceRun
from relay_explorer.graph.tensors import as_numpy
from relay_explorer.importers import pytorch
from relay_explorer.importers.base import Opened, Request
from relay_explorer.importers.pytorch_reference import as_tensor, interpret, require_unchanged
from relay_explorer.tvm_errors import tvm_reason


def is_program(source: object) -> bool:
    export = sys.modules.get("torch.export")
    return export is not None and isinstance(source, export.ExportedProgram)


def open_program(program: Any, request: Request) -> Opened:
    """Without `inputs`, it runs on the examples that it was exported with."""
    from torch.utils._pytree import tree_leaves

    if request.inputs is None and program.example_inputs is not None:
        request = replace(request, inputs=tree_leaves(program.example_inputs))
    given = pytorch.example_tensors(request)
    opened = request.imported(
        "Importing from PyTorch", lambda: _import(program, given, request), is_slow=True
    )
    run = partial(_run, program, given, opened.expected or [])
    return replace(opened, source=SourceModel("PyTorch", run, nested=True))


def _run(
    program: Any,
    given: Any,
    expected: list[np.ndarray],
    inputs: Mapping[str, np.ndarray],
    with_layers: bool,
) -> SourceRun:
    from torch.utils._pytree import tree_unflatten

    examples = _examples(program, given)
    module = program.run_decompositions().module()  # as imported, so that the names are the same
    args, kwargs = tree_unflatten([t.clone() for t in examples.values()], program.call_spec.in_spec)
    require_unchanged(_arrays(program.module()(*args, **kwargs)), expected)
    tensors = [as_tensor(inputs[n]) if n in inputs else e.clone() for n, e in examples.items()]
    result, layers = interpret(module, tensors)
    return SourceRun(_arrays(result), layers)


def _arrays(result: Any) -> list[np.ndarray]:
    return [np.array(as_numpy(tensor)) for tensor in pytorch.tensors_of(result)]


def _examples(program: Any, given: Any) -> dict[str, Any]:
    import torch
    from torch.utils._pytree import tree_leaves

    torch.set_num_threads(1)  # a fork inherits no worker threads
    torch.set_grad_enabled(False)
    inputs = program.graph_signature.input_specs
    names = [spec.arg.name for spec in inputs if spec.kind.name == "USER_INPUT"]
    by_name = isinstance(given, Mapping) and given.keys() == set(names)
    tensors = [given[name] for name in names] if by_name else tree_leaves(given)
    unknown_names = isinstance(given, Mapping) and not by_name
    if unknown_names or len(tensors) != len(names) or not all(map(torch.is_tensor, tensors)):
        raise LoadError(f"The exported program needs a tensor for each of: {', '.join(names)}.")
    return dict(zip(names, tensors, strict=True))


def _import(program: Any, given: Any, request: Request) -> Opened:
    from torch.utils._pytree import tree_unflatten

    examples = _examples(program, given)
    imported = request.dialect.importers.from_torch(program, examples)
    args, kwargs = tree_unflatten([t.clone() for t in examples.values()], program.call_spec.in_spec)
    try:
        result = program.module()(*args, **kwargs)
    except Exception as problem:
        raise LoadError(f"The program does not run on `inputs`: {tvm_reason(problem)}") from None
    used = {node.name for node in imported.graph.inputs}
    return Opened(
        imported.graph,
        imported.repairs,
        inputs={name: np.array(as_numpy(t)) for name, t in examples.items() if name in used},
        expected=_arrays(result),
    )
