"""Builds and runs the module beside this file, and tells whether its fault is still there.

    python reproduce.py                  with the codegen as it was, if codegen.pickle is here
    python reproduce.py my_codegen.py    with the codegen that these files or modules register
    python reproduce.py --local          on this machine, though the fault was found on a device

Where the build ran code of your own, name a file that sets it up again. It may register things with
TVM, and may define `instruments`, `config` and, for Relax, `pipeline`.

It exits with 1 while the fault is there, 0 once it is gone, and 2 if it cannot tell, as when
something else fails first.
fault.json says what failed, and module.txt shows the ops. To debug, call `attempt` directly.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import logging
import os
import pickle
import platform
import runpy
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path
from typing import Any, NoReturn

try:
    import numpy as np
    import tvm
    from tvm import rpc
except Exception as missing:  # Python would exit with 1, which means that the fault is there
    print(f"Cannot tell: TVM and NumPy are needed. {missing}")
    sys.exit(2)

HERE = Path(__file__).resolve().parent
GONE, PRESENT, UNKNOWN = 0, 1, 2
_PASS_CONTEXT = ("opt_level", "config", "disabled_pass", "required_pass", "instruments")
RAISED = 71  # the exit code of an attempt that ended in an exception
IR = "relay" if importlib.util.find_spec("tvm.relay") else "relax"


def give_up(reason: str) -> NoReturn:
    print(f"Cannot tell: {reason}", flush=True)
    os._exit(UNKNOWN)


def reached(stage: str, folder: str) -> None:
    """Leaves word for the parent process, since this one may crash."""
    Path(folder, "stage").write_text(stage)


def check_compiler(compiler: str | None, folder: str) -> None:
    """A compiler that is absent or broken would otherwise look like a failed build."""
    compiler = compiler or os.environ.get("CXX") or os.environ.get("CC")
    compiler = compiler or next(filter(shutil.which, ("g++", "gcc", "clang++", "clang")), "c++")
    Path(folder, "empty.cc").touch()
    try:
        files = ["-o", Path(folder, "empty.so"), Path(folder, "empty.cc")]
        subprocess.run([compiler, "-shared", *map(str, files)], check=True)
    except (OSError, subprocess.CalledProcessError):
        give_up(f"the C++ compiler {compiler!r} does not work. Install g++, or set CXX.")


def register(backends: list[str], sources: list[str]) -> dict[str, Any]:
    """Returns what the sources define."""
    defined: dict[str, Any] = {}
    sys.path.append(os.getcwd())
    for source in sources:
        if source.endswith(".py"):
            sys.path.insert(0, str(Path(source).resolve().parent))
            defined |= runpy.run_path(source)
        else:
            defined |= vars(importlib.import_module(source))
    if not sources and (copy := HERE / "codegen.pickle").exists():
        for name, function in pickle.loads(copy.read_bytes()).items():
            if not tvm.get_global_func(name, allow_missing=True):
                (tvm.register_func if IR == "relay" else tvm.register_global_func)(name, function)
    for backend in backends:
        name = f"{IR}.ext.{backend}"
        if not tvm.get_global_func(name, True) and backend not in tvm.target.Target.list_kinds():
            raise LookupError(f"nothing has registered {name}")
    return defined


def arrays(name: str) -> list[np.ndarray]:
    with np.load(HERE / f"{name}.npz") as archive:
        return [archive[f"arr_{index}"] for index in range(len(archive.files))]


def build_relay(module: Any, targets: list[Any], on_vm: bool) -> Any:
    from tvm import relay

    tvm.autotvm.GLOBAL_SCOPE.silent = True
    return relay.vm.compile(module, targets).mod if on_vm else relay.build(module, targets)


def run_relay(module: Any, library: Any, device: Any, on_vm: bool, folder: str) -> list[np.ndarray]:
    from tvm.contrib import graph_executor

    def to_tvm(array: np.ndarray, dtype: str) -> Any:
        bits = (array.view(np.uint32) >> 16).astype(np.uint16) if dtype == "bfloat16" else array
        return tvm.nd.empty(array.shape, dtype, device).copyfrom(bits)

    def to_numpy(array: Any) -> np.ndarray:
        if array.dtype == "bfloat16":
            return (array.numpy().view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        return array.numpy()

    dtypes = [param.checked_type.dtype for param in module["main"].params]
    inputs = [to_tvm(array, dtype) for array, dtype in zip(arrays("inputs"), dtypes, strict=True)]
    if on_vm:
        machine = tvm.runtime.vm.VirtualMachine(library, device)
        reached("run", folder)
        machine.invoke_stateful("main", *inputs)
        return [to_numpy(output) for output in machine.get_outputs()]
    executor = graph_executor.GraphModule(library["default"](device))
    for index, array in enumerate(inputs):
        array.copyto(executor.get_input(index))
    reached("run", folder)
    executor.run()
    return [to_numpy(executor.get_output(i)) for i in range(executor.get_num_outputs())]


def build_relax(module: Any, target: Any, pipeline: Any) -> Any:
    from tvm import relax

    with target:
        if any("Codegen" in (function.attrs or ()) for function in module.functions.values()):
            module = relax.transform.RunCodegen()(module)  # it crashes on a recursive function
        module = relax.transform.LambdaLift()(module)
    like = tvm.target.Target("llvm") if target.kind.name == "c" else target  # C has no pipeline
    if pipeline is None:
        return relax.build(module, target, relax_pipeline=relax.get_default_pipeline(like))
    if pipeline not in ("default", "default_build"):
        with target:
            module = (relax.get_pipeline(pipeline) if type(pipeline) is str else pipeline)(module)
        if "R.vm." in module.script():  # it did the lowering too
            return relax.build(module, target, relax_pipeline=None)
    return relax.build(module, target)


def run_relax(module: Any, library: Any, device: Any, folder: str) -> list[np.ndarray]:
    from tvm import relax

    pairs = zip(arrays("inputs"), module["main"].params, strict=True)
    inputs = [tvm.runtime.tensor(array.astype(str(p.ty.dtype)), device) for array, p in pairs]
    machine = relax.VirtualMachine(library, device)
    machine.set_input("main", *inputs)
    reached("run", folder)
    machine.invoke_stateful("main")
    outputs, pending = [], [machine.get_outputs("main")]
    while pending:
        if isinstance(current := pending.pop(), tuple):
            pending.extend(reversed(current))
        else:
            outputs.append(current.numpy())
    return [a.astype(np.float32) if a.dtype.name == "bfloat16" else a for a in outputs]


def connect(remote: dict[str, Any] | None, timeout: int) -> Any:
    if remote is None:
        return None
    if remote["opener"] is not None:
        give_up("the device's address is not known. Put it in fault.json, or pass --local.")
    where = remote["host"], remote["port"]
    watchdog = threading.Timer(remote["patience"], give_up, [f"{where} does not answer."])
    watchdog.start()
    try:
        if remote["tracker"]:
            return rpc.connect_tracker(*where).request(remote["key"], session_timeout=timeout)
        return rpc.connect(*where, remote["key"], session_timeout=timeout)
    except Exception as problem:
        give_up(f"{where} cannot be reached: {str(problem).splitlines()[-1]}")
    finally:
        watchdog.cancel()


def attempt(fault: dict[str, Any], folder: str) -> list[np.ndarray]:
    """The module's outputs. The build and the run each have the time limit."""
    module = tvm.ir.load_json((HERE / "module.json").read_text())
    targets = fault["target"] if isinstance(fault["target"], list) else [fault["target"]]
    targets = [tvm.target.Target(target, fault["target_host"]) for target in targets]
    remote, timeout = fault["remote"], int(np.ceil(fault["timeout"] or 0))
    options = {name: fault[name] for name in _PASS_CONTEXT}
    on_relay, on_vm = IR == "relay", fault["executor"] == "vm"
    linker = {key: remote[key] for key in ("cc", "options") if remote and remote[key]}
    triple = (targets[0].host or targets[0]).attrs.get("mtriple", platform.machine())
    on_device = remote and not remote["cc"] and not triple.startswith(platform.machine())
    if not on_device:
        check_compiler(linker.get("cc"), folder)
    arrays("inputs")  # a damaged file is not the fault
    print("Building", flush=True)
    signal.alarm(timeout)
    with tvm.transform.PassContext(**options):
        reached("build", folder)
        if on_relay:
            built = build_relay(module, targets, on_vm)
        else:
            built = build_relax(module, targets[0], fault["pipeline"])
    path = os.path.join(folder, "fault.tar" if on_device else "fault.so")
    built.export_library(path, **({} if on_device else linker))
    signal.alarm(0)

    session = connect(remote, timeout)
    print("Running", flush=True)
    reached("load", folder)
    signal.alarm(timeout)
    if session:
        session.upload(path)
        library = session.load_module(os.path.basename(path))
    else:  # some vendors' RPC works only with their own server
        library = tvm.runtime.load_module(path)
    device = (session or tvm).device(targets[0].get_target_device_type())
    if on_relay:
        return run_relay(module, library, device, on_vm, folder)
    return run_relax(module, library, device, folder)


def is_wrong(fault: dict[str, Any], outputs: list[np.ndarray]) -> bool:
    if fault["kind"] != "mismatch":
        return False
    if fault["custom_check"]:  # it could not be saved, so compare with the outputs it refused
        pairs = zip(outputs, arrays("actual"), strict=True)
        same = all(np.array_equal(now, then, equal_nan=True) for now, then in pairs)
        print("The outputs are", "still" if same else "no longer", "those that the check refused.")
        return same
    wrong = False
    for index, (actual, expected) in enumerate(zip(outputs, arrays("expected"), strict=True)):
        if actual.shape != expected.shape:
            print(f"Output {index} has the shape {actual.shape}, not {expected.shape}.")
            return True
        actual, expected = np.atleast_1d(actual.astype(np.float64), expected.astype(np.float64))
        rtol, atol = fault["tolerances"][index]
        mismatches = np.argwhere(~np.isclose(actual, expected, rtol, atol, equal_nan=True))
        if len(mismatches):
            first, wrong = tuple(map(int, mismatches[0])), True
            print(f"Output {index}: {len(mismatches)} of {actual.size} values are wrong.", end=" ")
            print(f"At {list(first)} it is {actual[first]:g}, and should be {expected[first]:g}.")
    return wrong


def is_same_failure(fault: dict[str, Any], stage: str, code: int) -> bool:
    """Whether an attempt that ended at `stage` with this exit code failed as the saved one did."""
    # Code that a codegen left out is missed only on loading.
    if fault["kind"] == "mismatch" or stage not in (fault["stage"], "load"):
        return False
    if fault["remote"] and fault["stage"] == "run":  # a device's crash and hang look alike
        return True
    if fault["kind"] == "build-error":
        return code == RAISED
    raised_in_build = code == RAISED and fault["stage"] == "build"
    return (code == -signal.SIGALRM) == (fault["kind"] == "timeout") and not raised_in_build


def main() -> int:
    parser = argparse.ArgumentParser(description="Tells whether the saved fault is still there.")
    parser.add_argument("codegen", nargs="*", help="a file or module that registers the codegen")
    parser.add_argument("--local", action="store_true", help="run here, and not on the device")
    arguments = parser.parse_args()
    os.environ.setdefault("TOPHUB_LOCATION", "NONE")  # or TVM downloads tuning logs
    logging.getLogger("RPCServer").setLevel(logging.ERROR)
    fault = json.loads((HERE / "fault.json").read_text())
    if arguments.local and fault["remote"]:
        fault.update(remote=None, target="llvm", target_host=None)
    print(f"As it was found: {fault['summary']}\n", flush=True)
    try:
        own = register(fault["backends"], arguments.codegen)
    except Exception as problem:
        give_up(f"{problem}. Name the codegen's file: python reproduce.py my_codegen.py")
    if fault["needs"]:  # otherwise, a codegen's file may use these names for something else
        fault["config"] |= own.get("config", {})
        fault |= {name: own[name] for name in ("instruments", "pipeline") if name in own}
    fault.setdefault("instruments", [])
    with tempfile.TemporaryDirectory() as folder:
        reached("set-up", folder)
        if (child := os.fork()) == 0:  # so that a crash or a hang can be reported
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            code = RAISED
            try:
                outputs = attempt(fault, folder)
                reached("comparison", folder)
                code = PRESENT if is_wrong(fault, outputs) else GONE
            except Exception:
                traceback.print_exc()
            finally:
                sys.stdout.flush()
                os._exit(code)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        stage = Path(folder, "stage").read_text()
    if code == -signal.SIGALRM:
        print(f"It was stopped after {fault['timeout']:g} s.")
    elif code < 0:
        print(f"It crashed with {signal.Signals(-code).name}.")
    if stage != "comparison" or code not in (GONE, PRESENT):
        if code == UNKNOWN:
            return code
        if not is_same_failure(fault, stage, code):
            give_up(f"the {stage} failed, but not as the saved {fault['kind']} did.")
        code = PRESENT
    if code == GONE and fault["needs"] and not arguments.codegen:
        give_up(f"the build also used {fault['needs']}. Name a file that sets that up.")
    print("The fault is gone." if code == GONE else "The fault is still there.")
    return code


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Exception as unexpected:
        give_up(f"{type(unexpected).__name__}: {unexpected}")
