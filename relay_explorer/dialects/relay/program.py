"""What a build leaves to be run: object files, linked on demand, and an executor's recipe."""

from __future__ import annotations

import os
import platform
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm.contrib import cc, graph_executor
from tvm.runtime import vm

from relay_explorer.dialects.native import tvm_reason
from relay_explorer.dialects.relay import arrays
from relay_explorer.dialects.relay.options import targets
from relay_explorer.errors import BuildError, RunError
from relay_explorer.graph.plan import Options, Plan

_MACHINE_ALIASES = {"arm64": "aarch64", "amd64": "x86_64"}


@dataclass(frozen=True)
class Program:
    """`files` are objects and C sources, which `flags` compile. One of the last two is set."""

    folder: Path
    files: tuple[Path, ...]
    flags: tuple[str, ...]
    device_types: tuple[int, ...]
    graph_json: str = ""
    bytecode: bytes = b""

    @property
    def library(self) -> Path:
        return self.folder / "model.so"


@dataclass
class Parts:
    """The files of a library, gathered one module at a time."""

    folder: Path
    files: list[Path] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)

    def add_object(self, machine_code: bytes) -> None:
        self.files.append(self.folder / f"kernel{len(self.files)}.o")
        self.files[-1].write_bytes(machine_code)

    def add_module(self, module: Any) -> None:
        def gather(_: str, files: Sequence[str], options: Sequence[str] = (), **__: Any) -> None:
            self.files += map(Path, files)
            self.flags += options

        workspace = self.folder / f"module{len(self.files)}"
        workspace.mkdir()
        module.export_library("unused", fcompile=gather, workspace_dir=str(workspace))


def linked(plan: Plan, options: Options) -> Plan:
    """The plan ready to run, or with the reason why it cannot."""
    problem = plan.problem or why_not_here(targets(options))
    if problem is None:
        try:
            link(plan.program)
        except BuildError as failure:
            problem = failure
    return replace(plan, problem=problem)


def why_not_here(targets: Sequence[Any]) -> RunError | None:
    for target in [*targets, *(t.host for t in targets if t.host is not None)]:
        machine = str(target.attrs.get("mtriple", platform.machine())).partition("-")[0]
        own = platform.machine().lower()
        if _MACHINE_ALIASES.get(machine, machine) != _MACHINE_ALIASES.get(own, own):
            reason = f"it is for {machine}, and this machine is {own}"
        elif not _device_exists(target):
            reason = f"this machine or this TVM has no {target.kind.name} device"
        else:
            continue
        return RunError(
            f"The target {target.kind.name} cannot run here: {reason}. "
            "Its source can still be read; to run, set the target to llvm."
        )
    return None


def _device_exists(target: Any) -> bool:
    device_type = target.get_target_device_type()
    return device_type == tvm.cpu().device_type or bool(tvm.device(device_type).exist)


def link(program: Program) -> None:
    compiler = os.environ.get("CXX") or cc.get_cc()
    if compiler is None or not shutil.which(compiler):
        raise BuildError(
            "Running a model needs a C++ compiler to link it. Install g++, or set CXX."
        )
    empty = program.folder / "empty.c"
    empty.touch()
    try:
        files = [str(file) for file in program.files or [empty]]
        cc.create_shared(str(program.library), files, list(program.flags), cc=compiler)
    except RuntimeError as problem:
        errors = [
            line.partition("error: ")[2] for line in str(problem).splitlines() if "error: " in line
        ]
        raise BuildError(
            f"The generated code does not compile: {errors[0] if errors else tvm_reason(problem)}\n"
            'For the C target, pass config={"tir.disable_vectorize": True}.',
            str(problem),
        ) from None


def load_graph(
    plan: Plan,
    library: Any,
    devices: list[Any],
    weights: Mapping[str, np.ndarray],
    inputs: list[np.ndarray],
) -> Any:
    """A graph executor, ready to run. Fed by position, since an input may be named like a weight."""
    executor = graph_executor.create(plan.program.graph_json, library, devices)
    fed = [*inputs, *(weights[buffer.name] for buffer in plan.buffers if buffer.role == "weight")]
    for index, array in enumerate(fed):
        arrays.fill(executor.get_input(index), array)
    return executor


def run(
    plan: Plan, weights: Mapping[str, np.ndarray], inputs: list[np.ndarray]
) -> list[np.ndarray]:
    program: Program = plan.program
    library = tvm.runtime.load_module(str(program.library))
    devices = [tvm.device(device_type) for device_type in program.device_types]
    if program.graph_json:
        executor = load_graph(plan, library, devices, weights, inputs)
        executor.run()
        return [arrays.to_numpy(executor.get_output(i)) for i in range(executor.get_num_outputs())]
    machine = vm.VirtualMachine(
        vm.Executable.load_exec(bytearray(program.bytecode), library), devices
    )
    return flattened(machine.invoke("main", *(arrays.to_tvm(a, devices[0]) for a in inputs)))


def flattened(result: Any) -> list[np.ndarray]:
    """The tensors of the VM's result, which may be nested tuples or an algebraic value."""
    tensors, pending = [], [result]
    while pending:
        current = pending.pop()
        if isinstance(current, tvm.nd.NDArray):
            tensors.append(arrays.to_numpy(current))
        else:
            pending.extend(reversed(list(current)))
    return tensors
