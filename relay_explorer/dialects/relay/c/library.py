"""A plan's kernels as one file of C."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import tvm

from relay_explorer.dialects.protocol.probes import CKernels
from relay_explorer.dialects.relay import kernels
from relay_explorer.dialects.relay.c import tree
from relay_explorer.dialects.relay.c.functions import Function
from relay_explorer.dialects.relay.c.numbers import Helpers
from relay_explorer.dialects.relay.options import pass_context, targets
from relay_explorer.errors import BuildError
from relay_explorer.graph.plan import NOP, Options, Plan

# Tuned schedules and linked weights belong to the target that they were meant for.
_TARGET_CONFIG = ("relay.backend.use_", "relay.FuseOps.link_params", "relay.fallback_device")


def portable_options(options: Options) -> Options:
    config = {k: v for k, v in options.config.items() if not k.startswith(_TARGET_CONFIG)}
    if tvm.runtime.enabled("llvm"):
        return replace(options, target="llvm", remote=None, config=config)
    config["tir.disable_vectorize"] = True
    return replace(options, target="c", remote=None, config=config)


def c_kernels(plan: Plan, options: Options) -> CKernels:
    tvm.autotvm.GLOBAL_SCOPE.silent = True
    helpers = Helpers()
    functions: dict[str, Function] = {}
    for step in plan.steps:
        if step.kernel == NOP or step.kernel in functions:
            continue
        tir = _lowered(kernels.unpacked(plan.kernels[step.kernel].native.relay), options)
        inputs, outputs = ([plan.buffers[i].type for i in s] for s in (step.inputs, step.outputs))
        try:
            functions[step.kernel] = Function(step.kernel, tir, inputs, outputs, helpers)
        except tree.Inexpressible as reason:
            where = f"{', '.join(step.nodes)} ({step.kernel})" if step.nodes else step.kernel
            raise BuildError(
                f"{where} cannot be exported as C: it {reason}. Cut the graph before it.",
                node=step.nodes[0] if step.nodes else None,
            ) from None
    parts = [
        *helpers.definitions.values(),
        *_scratch([function for function in functions.values() if function.arrays]),
        *(function.definition for function in functions.values()),
    ]
    return CKernels(
        "#include <math.h>\n#include <stdint.h>\n\n" + "\n\n".join(parts) + "\n",
        {name: function.declaration for name, function in functions.items()},
        max((function.scratch for function in functions.values()), default=0),
    )


def _lowered(function: Any, options: Options) -> tree.Tir:
    """With the build's own schedule. Unrolling and vectorizing are left to the C compiler."""
    looping = replace(options, disabled_pass=(*options.disabled_pass, "tir.UnrollLoop"))
    with pass_context(looping, **{"tir.disable_vectorize": True}):
        tir = kernels.lowered(function, targets(options)[0], "c")[1]
        module = tvm.IRModule({"kernel": tir.with_attr("target", tvm.target.Target("c"))})
        module = tvm.tir.transform.LowerIntrin()(tvm.tir.transform.ConvertSSA()(module))
    return tree.read(module["kernel"].without_attr("target"))


def _scratch(functions: list[Function]) -> list[str]:
    if not functions:
        return []
    lines = ["/* One kernel runs at a time, so their large temporaries share this memory. */"]
    lines.append("static union {")
    for function in functions:
        lines += ["  struct {", *(f"    {a}" for a in function.arrays), f"  }} {function.name};"]
    return ["\n".join([*lines, "} scratch;"])]
