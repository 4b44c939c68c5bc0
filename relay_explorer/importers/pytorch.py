"""Imports PyTorch models. This runs in a child process, so the user's model is unchanged."""

import copy
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from relay_explorer.dialects.protocol.importers import Repair
from relay_explorer.errors import LoadError
from relay_explorer.graph.source_model import SourceModel, SourceRun
from relay_explorer.graph.tensors import as_numpy
from relay_explorer.importers.base import Opened, Request, require_package
from relay_explorer.importers.pytorch_reference import as_tensor, record_layers, require_unchanged
from relay_explorer.tvm_errors import tvm_reason


def is_model(source: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module | torch.jit.ScriptFunction)


def open_model(model: Any, request: Request) -> Opened:
    examples = example_tensors(request)
    weights = [*model.parameters(), *model.buffers()] if hasattr(model, "parameters") else []
    if any(weight.device.type != "cpu" for weight in weights):
        model = copy.deepcopy(model).cpu()  # a forked child cannot use the GPU
    return _open("Importing from PyTorch", lambda: model, examples, request)


def open_file(path: Path, request: Request) -> Opened:
    request.require_trust(path.name, "is TorchScript, and opening it runs its code")
    require_package("torch", "TorchScript")
    import torch

    path, examples = path.absolute(), example_tensors(request)
    return _open(f"Importing {path.name}", lambda: torch.jit.load(path, "cpu"), examples, request)


def _open(what: str, load: Callable[[], Any], given: Any, request: Request) -> Opened:
    opened = request.imported(what, lambda: _import(load(), given, request), is_slow=True)
    run = partial(_run, load, given, opened.expected or [])
    return replace(opened, source=SourceModel("PyTorch", run, nested=True))


def _run(
    load: Callable[[], Any],
    given: Any,
    expected: list[np.ndarray],
    inputs: Mapping[str, np.ndarray],
    with_layers: bool,
) -> SourceRun:
    import torch

    _for_inference(model := load())
    examples = _with_flat_signature(model, given)

    def outputs(arrays: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        tensors = (as_tensor(arrays[n]) if n in arrays else e.clone() for n, e in examples.items())
        return [np.array(as_numpy(tensor)) for tensor in tensors_of(model(*tensors))]

    require_unchanged(outputs({}), expected)
    if not with_layers or isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        note = "TorchScript hides its layers, so only the outputs were compared."
        return SourceRun(outputs(inputs), note=note * with_layers)
    recorded = record_layers(model)
    return SourceRun(outputs(inputs), recorded())


def example_tensors(request: Request) -> Any:
    """Copies of the example inputs as CPU tensors, keeping their nesting."""
    import torch
    from torch.utils._pytree import tree_map

    if (examples := request.inputs) is None:
        raise LoadError(
            "A PyTorch model needs example inputs, as in "
            "rx.explore(model, inputs=torch.randn(1, 3, 224, 224))."
        )
    request.refuse_params("A PyTorch model", "Pass examples as `inputs=`.")

    def copied(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.detach().cpu().clone()
        return torch.from_numpy(np.array(as_numpy(value))) if hasattr(value, "dtype") else value

    return tree_map(copied, dict(examples) if isinstance(examples, Mapping) else examples)


def _for_inference(model: Any) -> bool:
    """Returns whether the model was training."""
    import torch

    torch.set_num_threads(1)  # a fork inherits no worker threads
    torch.set_grad_enabled(False)
    if hasattr(torch.backends, "mha"):
        torch.backends.mha.set_fastpath_enabled(False)  # no importer knows the fused op
    if not isinstance(model, torch.nn.Module):
        return False
    training = any(getattr(part, "training", False) for part in model.modules())
    model.eval()
    return training


def _import(model: Any, given: Any, request: Request) -> Opened:
    repairs = []
    if _for_inference(model):
        repairs.append(Repair(None, "imported in eval mode; your model is still training"))
    dynamic = _dynamic_shapes(model, given, request.dynamic) if request.dynamic else None
    examples = _with_flat_signature(model, given)
    try:
        result = model(*(example.clone() for example in examples.values()))
    except Exception as problem:
        listed = ", ".join(f"{name}: {tuple(e.shape)} {e.dtype}" for name, e in examples.items())
        raise LoadError(
            f"The model does not run on the example inputs ({listed}): {tvm_reason(problem)}"
        ) from None
    expected = [np.array(as_numpy(tensor)) for tensor in tensors_of(result)]
    inputs = {name: np.array(as_numpy(example)) for name, example in examples.items()}
    imported = request.dialect.importers.from_torch(model, examples, dynamic)
    used = {node.name for node in imported.graph.inputs}
    repairs += [Repair(None, f"dropped the unused input {n}") for n in inputs if n not in used]
    return Opened(
        imported.graph,
        (*repairs, *imported.repairs),
        inputs={name: array for name, array in inputs.items() if name in used},
        expected=expected,
    )


def tensors_of(result: Any) -> list[Any]:
    from torch import Tensor
    from torch.utils._pytree import tree_flatten

    leaves = tree_flatten(dict(result) if isinstance(result, Mapping) else result)[0]
    return [
        leaf.dequantize() if leaf.is_quantized else leaf
        for leaf in leaves
        if isinstance(leaf, Tensor)
    ]


def _argument_names(model: Any) -> list[str]:
    forward = getattr(model, "forward", model)
    if hasattr(forward, "schema"):
        return [argument.name for argument in forward.schema.arguments if argument.name != "self"]
    parameters = inspect.signature(forward).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _arguments(model: Any, given: Any) -> dict[str, Any]:
    """The example inputs by the names of `forward`'s parameters, in their order."""
    declared = _argument_names(model)
    if isinstance(given, dict):
        return {name: given[name] for name in (*declared, *given) if name in given}
    listed = list(given) if isinstance(given, list | tuple) else [given]
    names = [*declared, *(f"input{i}" for i in range(len(declared), len(listed)))]
    return dict(zip(names, listed, strict=False))


def _dynamic_shapes(model: Any, given: Any, dynamic: Any) -> list[Any]:
    """`torch.export`'s `dynamic_shapes` for each example tensor. True leaves it to PyTorch."""
    import torch

    def flat(value: Any, spec: Any) -> list[Any]:
        if isinstance(value, torch.Tensor):
            axes = (axis for axis, size in enumerate(value.shape) if size > 1)  # PyTorch fixes a 1
            return [dict.fromkeys(axes, torch.export.Dim.AUTO) if spec is True else spec]
        if not isinstance(value, dict | list | tuple):
            return []
        keys = list(value) if isinstance(value, dict) else range(len(value))
        if spec is None or spec is True:
            spec = dict.fromkeys(keys, spec)
        elif isinstance(spec, list | tuple) and len(spec) == len(keys):
            spec = dict(zip(keys, spec, strict=True))
        if not isinstance(spec, dict) or not spec.keys() <= set(keys):
            raise LoadError(
                f"`dynamic` must have an item for each of {list(keys)}, by name or in order, as "
                "torch.export's dynamic_shapes: {'x': {1: torch.export.Dim('length')}}."
            )
        return [shape for key in keys for shape in flat(value[key], spec.get(key))]

    return flat(_arguments(model, given), dynamic)


def _with_flat_signature(model: Any, given: Any) -> dict[str, Any]:
    """Returns the example tensors by name, and wraps an eager `forward` to take exactly those."""
    import torch
    from torch.utils._pytree import tree_flatten, tree_unflatten

    declared, arguments = _argument_names(model), _arguments(model, given)
    examples, places = {}, []
    leaves, nesting = tree_flatten(list(arguments.values()))
    owners = [(n, i, v) for n, v in arguments.items() for i in range(len(tree_flatten(v)[0]))]
    for place, (leaf, (name, index, argument)) in enumerate(zip(leaves, owners, strict=True)):
        if isinstance(leaf, torch.Tensor):
            examples[name if leaf is argument else f"{name}_{index}"] = leaf
            places.append(place)
    if not examples:
        raise LoadError("`inputs` holds no tensor. Pass torch tensors or NumPy arrays.")
    if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        return examples
    forward = model.forward

    def flat_forward(*tensors: Any) -> Any:
        filled = list(leaves)
        for place, tensor in zip(places, tensors, strict=True):
            filled[place] = tensor
        values = tree_unflatten(filled, nesting)
        by_name = isinstance(given, dict) and list(arguments) != declared[: len(arguments)]
        by_name = by_name and bool(declared or "**" in str(inspect.signature(forward)))
        outputs = tensors_of(
            forward(**dict(zip(arguments, values, strict=True))) if by_name else forward(*values)
        )
        if not outputs:
            raise ValueError("it returns no tensor")
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    model.forward = flat_forward
    return examples
