"""What the timeline of ResNet-18 costs: time as a ratio to plain `relay.optimize`, and memory."""

import os
import pickle
import time

os.environ["TOPHUB_LOCATION"] = "NONE"

import tvm
from tvm import relay
from tvm.relay import testing

import relay_explorer as rx


def timed(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def main():
    module, params = testing.resnet.get_workload(num_layers=18)
    ex = rx.explore(module, params)
    timeline, recording = timed(ex.timeline)
    changed = ex.passes.query("changed").index
    _, stepping = timed(lambda: [(ex.pass_diff(i), timeline.listing(i)) for i in changed])
    tvm.autotvm.GLOBAL_SCOPE.silent = True
    with tvm.transform.PassContext(opt_level=3):
        _, plain = timed(lambda: relay.optimize(module, "llvm", params))
    weights = sum(node.value.size * node.value.dtype.itemsize for node in ex.graph.constants)
    print(f"relay.optimize: {plain:.1f} s")
    print(f"recording: {recording:.1f} s, {recording / plain:.2f} of that")
    print(f"first look at a pass: {stepping / len(changed):.2f} s")
    size = len(pickle.dumps(timeline.runs))
    print(f"{len(changed)} snapshots: {size / 1e6:.2f} MB, for {weights / 1e6:.0f} MB of weights")


if __name__ == "__main__":
    main()
