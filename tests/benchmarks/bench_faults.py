"""The time of `bisect` on ResNet-18, as a ratio to one plain build.

A plain build leaves LLVM's machine code to its first use, so that step is timed too.
"""

import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

os.environ["TOPHUB_LOCATION"] = "NONE"
sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

import torch
import tvm
from torch_models import resnet18

import relay_explorer as rx


class ChannelVariance(torch.nn.Module):
    """Relay miscompiles this behind a convolution."""

    def forward(self, x):
        return x * x.var(1, keepdim=True, unbiased=False)


def wrong_schedule():
    """A Relax pipeline that truncates the exponentials of a softmax."""
    from tvm.s_tir import Schedule, dlight

    class Truncating(dlight.ScheduleRule):
        def apply(self, function, target, tunable):
            if "T_softmax_exp" not in function.script():
                return None
            schedule = Schedule(function)
            schedule.unsafe_set_dtype(schedule.get_sblock("T_softmax_exp"), 0, "int32")
            return schedule

    return [tvm.relax.get_pipeline("zero"), dlight.ApplyDefaultSchedule(Truncating())]


def wrong_tir_pass():
    """Registers a Relax TIR pipeline that turns each exponential into a cosine."""
    import tvm_ffi
    from tvm.tirx.compilation_pipeline import PIPELINE_MAP

    @tvm.tirx.transform.prim_func_pass(opt_level=0, name="Planted")
    def planted(function, module, context):
        def swap(call):
            is_exp = getattr(call.op, "name", "") == "tirx.exp"
            return tvm.tirx.cos(call.args[0]) if is_exp else call

        return tvm_ffi.structural_map(function, (tvm.ir.Call, swap))

    stock, *finalizers = PIPELINE_MAP["s_tir"]()
    lowering = tvm.transform.Sequential([planted, stock])
    return mock.patch.dict(PIPELINE_MAP, s_tir=lambda: (lowering, *finalizers))


def timed(action):
    started = time.perf_counter()
    return action(), time.perf_counter() - started


def plain_build(ex):
    """Returns a function that makes the machine code."""
    with tvm.transform.PassContext(opt_level=3):
        if ex.dialect == "relay":
            library = tvm.relay.build(ex.module, "llvm", params=ex.params)
            return lambda: library["default"](tvm.cpu())
        target = tvm.target.Target("llvm")
        pipeline = tvm.relax.get_default_pipeline(target)
        executable = tvm.relax.build(ex.module, target, relax_pipeline=pipeline).jit()
        return lambda: tvm.relax.VirtualMachine(executable, tvm.cpu())


def search(layer=None, stage=2, *, after_a_run=False, registered=contextlib.nullcontext, **options):
    """With an empty cache. `layer` goes behind the first convolution of the stage's last block."""
    model = resnet18()
    if layer is not None:
        block = getattr(model, f"layer{stage}")[1]
        block.conv1 = torch.nn.Sequential(block.conv1, layer)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["RELAY_EXPLORER_CACHE"] = cache
        ex = rx.explore(model.eval(), inputs=torch.randn(1, 3, 224, 224), **options)
        with registered():
            if after_a_run:
                ex.run()
            finding, seconds = timed(ex.bisect)
    print(f"{finding.headline}. {finding.builds} builds.")
    assert finding.ok == (layer is None)
    return ex, seconds


def main():
    sound, seconds = search()
    times = {"no fault": seconds}
    if sound.dialect == "relay":
        fault, layer, options = "a variance", ChannelVariance(), {}
    else:
        fault, layer = "a wrong schedule", torch.nn.Softmax(1)
        options = {"pipeline": wrong_schedule()}
    for stage in (1, 2, 3, 4):
        times[f"{fault} in stage {stage}"] = search(layer, stage, **options)[1]
    times[f"{fault} in stage 4, after a run"] = search(layer, 4, after_a_run=True, **options)[1]
    if sound.dialect == "relax":
        times["a wrong TIR pass in stage 2"] = search(layer, registered=wrong_tir_pass)[1]
    load, build = timed(lambda: plain_build(sound))  # last, so that it warms nothing up
    runnable = build + timed(load)[1]
    print(f"plain build: {build:.1f} s, or {runnable:.1f} s with its machine code")
    for name, seconds in times.items():
        print(f"{name}: {seconds:.1f} s, {seconds / build:.2f} builds, or {seconds / runnable:.2f}")


if __name__ == "__main__":
    main()
