import os
import signal
import threading
import time

import models
import numpy as np
import pytest
import torch
import tvm
from oracle import assert_same_bits, assert_true_to_relay_build
from tvm import relay
from tvm.relay.loops import while_loop

import relay_explorer as rx
from relay_explorer.build import memory_guard
from relay_explorer.build.builder import Builder


def with_lowering_hook(action, **options):
    """An explorer whose build calls `action` from inside TVM."""

    @tvm.tir.transform.prim_func_pass(opt_level=0)
    def hook(function, module, context):
        action()
        return function

    return rx.explore(*models.mlp(), config={"tir.add_lower_pass": [(1, hook)]}, **options)


def test_looking_builds_nothing():
    ex = with_lowering_hook(os.abort)
    assert len(ex.nodes) and len(ex.constants) and ex.listing.text and ex.to_graphviz()
    assert ex.last_build is None


@pytest.mark.parametrize("name", ["SIGSEGV", "SIGABRT"])
def test_a_crash_names_its_signal(name):
    ex = with_lowering_hook(lambda: os.kill(os.getpid(), getattr(signal, name)))
    with pytest.raises(rx.BuildError, match=name):
        ex.rebuild()
    ex.set_options(config={})
    assert_true_to_relay_build(ex)


def test_division_by_zero_is_a_run_error():
    x, y = (relay.var(name, shape=(2,), dtype="int32") for name in "xy")
    ex = rx.explore(x / y)
    with pytest.raises(rx.RunError, match="SIGFPE"):
        ex.run([[1, 2], [0, 1]])
    assert ex.run([[4, 2], [2, 1]])[0].tolist() == [2, 2]


def test_a_failure_is_short_and_keeps_tvms_output():
    def fail():
        print("printed in the child")
        raise ValueError("no good")

    with pytest.raises(rx.BuildError, match="ValueError: no good") as caught:
        with_lowering_hook(fail).rebuild()
    assert str(caught.value).splitlines() == [
        "The build failed in hook, at %0 (nn.dense): ValueError: no good",
        "A way round: ex.set_options(disabled_pass=['hook'])",
    ]
    assert "printed in the child" in caught.value.details


def test_time_limit():
    with pytest.raises(rx.BuildError, match=r"stopped after 0\.5 s"):
        with_lowering_hook(lambda: time.sleep(600), timeout=0.5).rebuild()


def test_cancel():
    ex = with_lowering_hook(lambda: time.sleep(600))
    ex.subscribe(lambda event: event.message.startswith("compiling") and ex.cancel())
    with pytest.raises(rx.BuildError, match="cancelled"):
        ex.rebuild()


def test_cancel_before_the_build_has_its_child(monkeypatch):
    ex, make = rx.explore(*models.mlp()), Builder._make_plan
    with monkeypatch.context() as patch:
        patch.setattr(Builder, "_make_plan", lambda *arguments: ex.cancel() or make(*arguments))
        with pytest.raises(rx.BuildError, match="cancelled"):
            ex.rebuild()
    assert ex.plan is None and ex.rebuild()


def test_a_slow_build_does_not_pass_for_a_newer_edits(tmp_path):
    def wait():
        while not (tmp_path / "go").exists():
            time.sleep(0.01)

    ex = with_lowering_hook(wait)
    started = threading.Event()
    ex.subscribe(lambda event: started.set())
    slow = threading.Thread(target=ex.rebuild)
    slow.start()
    started.wait()
    ex.delete("%2")
    (tmp_path / "go").touch()
    slow.join()
    assert ex.plan is None
    assert "relu" not in "".join(ex.kernels.index)


def test_inputs_of_every_kind():
    ex = rx.explore(*models.mlp())
    x = ex.inputs["x"]
    with pytest.warns(UserWarning, match="random inputs"):
        expected = ex.run()
    for given in ({"x": x}, [x], torch.from_numpy(x), tvm.nd.array(x), [x.tolist()]):
        assert_same_bits(ex.run(given), expected)
    assert_same_bits(rx.explore(*models.mlp(), inputs=x).run(), expected)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"X": np.ones((2, 4), "float32")}, "no input 'X'.*'x'"),
        (np.ones((4, 2), "float32"), r"must be \(2, 4\) float32, not \(4, 2\)"),
        (np.ones((3, 4), "float32"), "another batch size"),
        (np.ones((2, 4)), "not .* float64"),
        ([1, 2], r"2 input\(s\) were given"),
        ({}, "No value was given for 'x'"),
    ],
)
def test_inputs_are_checked(given, message):
    with pytest.raises(rx.RunError, match=message):
        rx.explore(*models.mlp()).run(given)


@pytest.mark.parametrize("fresh", [False, True])
def test_inputs_named_alike_or_like_a_weight_are_told_apart(fresh):
    a, b, c = (relay.var(name, shape=(2,)) for name in ("x", "x", "p0"))
    ex = rx.explore((a - b) * c + relay.const(np.float32([10, 20])))
    assert list(ex.inputs) == ["x", "x1", "p0"]
    ex.rebuild(fresh=fresh)
    assert ex.run({"x": [5, 5], "x1": [1, 2], "p0": [2, 2]})[0].tolist() == [18, 26]


@pytest.mark.parametrize("fresh", [False, True])
def test_an_input_may_have_any_name(fresh):
    names = ["7é", 'a"b\\', "bell\a", "</script>"]
    ex = rx.explore(relay.concatenate([relay.var(name, shape=(1,)) for name in names], 0))
    ex.rebuild(fresh=fresh)
    assert ex.run({name: [i] for i, name in enumerate(names)})[0].tolist() == [0, 1, 2, 3]


def test_a_known_limit_of_tvm_comes_with_its_remedy():
    with pytest.raises(rx.BuildError, match="opt level 1 or higher"):
        rx.explore(*models.int8_cnn(), opt_level=0).rebuild()


def test_a_run_tells_how_far_the_outputs_moved():
    ex = rx.explore(*models.mlp())
    before = ex.run(ex.inputs)[0]
    assert ex.last_run.moved is None
    ex.set_constant(0, 2.0)
    after = ex.run(ex.inputs)[0]
    assert ex.last_run.moved == pytest.approx(np.abs(after - before).max())


def test_a_module_with_no_kernel_runs():
    ex = rx.explore(relay.nn.relu(relay.var("x", shape=(2,))))
    ex.delete("result")
    assert ex.run([[-1, 1]])[0].tolist() == [-1, 1]
    assert ex.kernels.empty and ex.steps.empty and ex.placement.empty


@pytest.mark.parametrize(
    "options",
    [
        {"disabled_pass": ["AlterOpLayout", "FoldConstant"]},
        {"config": {"relay.FuseOps.max_depth": 2}},
        {"config": {"relay.FuseOps.link_params": True}},
    ],
)
def test_options_are_those_of_relay_build(options):
    assert_true_to_relay_build(rx.explore(*models.mlp(), **options))


def test_the_c_target_runs():
    ex = rx.explore(*models.mlp(), target="c", config={"tir.disable_vectorize": True})
    reference = rx.explore(*models.mlp())
    np.testing.assert_allclose(ex.run(ex.inputs)[0], reference.run(ex.inputs)[0], 1e-5)
    assert "for reading" not in ex.source("%0", "c")
    assert "for reading" in reference.source("%0", "c")


def test_a_kernel_that_tvms_llvm_rejects_is_built_another_way():
    resized = relay.image.resize2d(relay.var("x", shape=(1, 2, 7, 7)), (14, 14), method="linear")
    ex = rx.explore(resized)
    x = torch.from_numpy(ex.inputs["x"])
    expected = torch.nn.functional.interpolate(x, scale_factor=2, mode="bilinear")
    np.testing.assert_allclose(ex.run(x)[0], expected, atol=1e-5)
    assert "disable_cse_tir" in ex.plan.note
    assert "resize2d" in ex.source("result", "llvm")


def test_other_inputs_than_a_traced_branchs_are_warned_of():
    class Branching(torch.nn.Module):
        def forward(self, x):
            return x * 2 if x.sum() > 0 else -x

    ex = rx.explore(Branching().eval(), inputs=torch.ones(3))
    ex.run()
    assert ex.last_run.notes == ()
    with pytest.warns(UserWarning, match="may be wrong, as tracing fixed"):
        ex.run(-torch.ones(3))


def test_a_lowering_pass_runs_once_for_each_kernel(tmp_path):
    def count():
        with (tmp_path / "runs").open("a") as runs:
            runs.write("x")

    ex = with_lowering_hook(count)
    ex.rebuild()
    assert (tmp_path / "runs").read_text() == "x" * len(ex.kernels)


def test_byte_order_is_not_taken_for_granted():
    swapped = np.array([1, 2], ">f4")
    x, w = (relay.var(name, shape=(2,)) for name in "xw")
    assert rx.explore(x + w, {"w": swapped}).run(swapped)[0].tolist() == [2, 4]


def test_nested_lists_may_be_the_one_input():
    ex = rx.explore(-relay.var("x", shape=(1, 2)))
    assert ex.run([[1, 2]])[0].tolist() == ex.run([[[1, 2]]])[0].tolist() == [[-1, -2]]


def test_misspelt_params_and_passes_are_pointed_out():
    module, params = models.mlp()
    for name in ("W", "%w", "weight"):
        with pytest.warns(UserWarning, match=f"param '{name}' is ignored. Did you mean 'w'"):
            rx.explore(module, {name: params["w"]})
    with pytest.warns(UserWarning, match="Did you mean 'AlterOpLayout'"):
        rx.explore(module, disabled_pass=["AlterOpLayot"])


def test_an_overlooked_input_is_named():
    x, w = (relay.var(name, shape=(2,)) for name in "xw")
    with pytest.warns(UserWarning, match="random inputs for w$"):
        rx.explore(x + w, inputs={"x": np.ones(2, "float32")}).run()


@pytest.mark.filterwarnings("error:The param")
def test_params_that_are_bound_already_are_no_slip():
    module, params = models.mlp()
    bound = relay.build_module.bind_params_by_name(module["main"], params)
    assert list(rx.explore(bound, params).inputs) == ["x"]


def test_switching_off_fusion_is_explained():
    with pytest.raises(rx.BuildError, match="cannot build without FuseOps"):
        rx.explore(*models.mlp(), disabled_pass=["FuseOps"]).rebuild()


def test_an_input_named_like_a_weight_has_a_buffer_of_its_own():
    ex = rx.explore(relay.var("p0", shape=(2,)) + relay.const(np.float32([1, 2])))
    assert ex.steps.inputs[0] == ("%p0", "p0")


def test_a_child_is_stopped_before_it_takes_all_memory(monkeypatch):
    def hoard():
        kept = np.ones(400 << 20, "uint8")
        time.sleep(60)
        return kept

    monkeypatch.setattr(memory_guard, "available", lambda: 10 << 20)
    with pytest.raises(rx.BuildError, match="before the machine ran out of memory"):
        with_lowering_hook(hoard).rebuild()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"relay.FuseOps.maxdepth": 1}, "Did you mean 'relay.FuseOps.max_depth'"),
        ({"relay.FuseOps.max_depth": "one"}, "wrong type, in relay.FuseOps.max_depth='one'"),
        ({"tir.UnrollLoop": {"nope": 1}}, "unknown field.*in tir.UnrollLoop"),
    ],
)
def test_a_bad_configuration_is_explained(config, message):
    with pytest.raises(rx.LoadError, match=message):
        rx.explore(*models.mlp(), config=config)


def test_a_loop_needs_opt_level_1_and_has_no_single_value():
    i = relay.var("i", shape=(), dtype="int32")
    loop = while_loop(lambda i: i < relay.const(3), [i], lambda i: [i + relay.const(1)])
    ex = rx.explore(relay.Function([], loop(relay.const(0))), opt_level=0)
    with pytest.raises(rx.BuildError, match="only from opt level 1"):
        ex.rebuild()
    with pytest.raises(rx.BuildError, match="only from opt level 1"):
        rx.example("loop", opt_level=0).rebuild()
    ex.set_options(opt_level=1)
    assert ex.run() == [3]
    inside = ex.nodes.index[ex.nodes.op == "add"][0]
    with pytest.raises(rx.EditError, match="is a loop"):
        ex.cut(inside)


def test_progress_counts_the_kernels_that_have_started(empty_cache):
    ex, messages = rx.explore(*models.mlp()), []
    ex.subscribe(lambda event: messages.append(event.message))
    count = len(ex.rebuild().compiled)
    started = sorted(message for message in messages if message.startswith("compiling kernel"))
    assert count and started == [f"compiling kernel {n + 1} of {count}" for n in range(count)]
