"""The AOT executor, the C runtime and USMP, against plain `relay.build`."""

import json
import re

import numpy as np
import pytest
import tvm
from sharing_models import contents
from tvm import relay
from tvm.relay.backend import Executor, Runtime

import relay_explorer as rx
from relay_explorer.graph import main_calls

CORTEX = "c -keys=arm_cpu -mcpu=cortex-m7"
C_INTERFACE = Executor("aot", {"interface-api": "c", "unpacked-api": True})
NO_VECTORS = {"tir.disable_vectorize": True}
USMP = {**NO_VECTORS, "tir.usmp.enable": True}
X = np.random.default_rng(0).random((1, 6, 6, 2), "float32")
WEIGHT = np.random.default_rng(1).random((3, 3, 2, 2), "float32")


def model():
    value = relay.var("x", shape=X.shape)
    for _ in range(2):
        value = relay.nn.conv2d(
            value,
            relay.const(WEIGHT),
            padding=(1, 1),
            kernel_size=(3, 3),
            data_layout="NHWC",
            kernel_layout="HWIO",
        )
    rows = relay.nn.softmax(relay.reshape(relay.nn.softmax(value), (9, 8)))
    return tvm.IRModule.from_expr(relay.exp(rows))


def plain(target=CORTEX, config=USMP, executor=C_INTERFACE, runtime="crt"):
    with tvm.transform.PassContext(opt_level=3, config=config):
        return relay.build(model(), target, executor=executor, runtime=Runtime(runtime))


def ordered(c):
    """USMP declares its pointers in an order that varies between two plain builds."""
    declarations = r"(?m)(^ *void\* \w+_let = \(&.*\n)+"
    return re.sub(declarations, lambda lines: "".join(sorted(lines[0].splitlines(True))), c)


def c_of(factory):
    return ordered("\n".join(m.get_source() for m in (factory.lib, *factory.lib.imported_modules)))


def main_size(factory, field):
    return [int(n) for n in getattr(factory.function_metadata["__tvm_main__"], field).values()]


def called_in(main):
    return re.findall(r"(tvmgen_default_fused\w+)\(", main)


@pytest.fixture(scope="module")
def factory():
    return plain()


@pytest.fixture(scope="module")
def expected():
    return rx.explore(model(), inputs=X).run()[0]


@pytest.fixture(scope="module")
def firmware():
    options = {"target": CORTEX, "config": USMP, "executor": C_INTERFACE, "runtime": Runtime("crt")}
    return rx.explore(model(), inputs=X, **options)


def test_kernels_order_and_source_are_those_of_the_aot_build(firmware, factory):
    assert ordered(firmware.source(None, "c")) == c_of(factory)
    assert firmware.plan.executor == "aot"
    assert firmware.plan.note == "AOT · C runtime · USMP"
    main = firmware.source("@main", "c")
    assert ordered(main) in c_of(factory)
    assert called_in(main) == [name for name in firmware.steps.kernel if name != "__nop"]
    assert set(firmware.placement.status) == {"kernel", "no-op"}
    assert ordered(firmware.source("%0", "c")) in c_of(factory)
    assert "global_workspace" in firmware.source("%0", "tir")
    lines = main.split("\n")
    for line, step in main_calls.steps_by_line(firmware.plan, main).items():
        assert f"{firmware.steps.kernel[step]}(" in lines[line]
    assert firmware.verify().ok


def test_the_memory_has_usmps_pools_and_offsets(firmware, factory):
    assert dict(firmware.footprint) == {
        "weights": max(main_size(factory, "constant_sizes")),
        "inputs_outputs": 2 * X.nbytes,
        "workspace": max(main_size(factory, "workspace_sizes")),
    }
    pooled = firmware.buffers.query("pool == 'global_workspace'")
    offsets = re.findall(r"&\(global_workspace_\d+_var\[(\d+)\]", c_of(factory))
    assert set(pooled.offset) == set(map(int, offsets))
    assert "scratch" in set(pooled.role)
    for step in firmware.steps.index:
        live = pooled[(pooled["first"] <= step) & (step <= pooled["last"])]
        live = live.drop_duplicates("storage").sort_values("offset")
        ends = [*live.offset[1:], firmware.footprint.workspace]
        assert all(live.offset + live.bytes <= ends)


def test_outputs_come_from_a_host_build_and_say_so(firmware, expected):
    with pytest.warns(UserWarning, match="host build"):
        np.testing.assert_array_equal(firmware.run()[0], expected)
    with pytest.raises(rx.RunError, match="C runtime"):
        firmware.profile()


def test_without_usmp_a_kernels_own_memory_comes_on_top():
    config = {**NO_VECTORS, "tir.usmp.enable": False}
    factory = plain(CORTEX, config, Executor("aot"))
    ex = rx.explore(model(), target=CORTEX, config=config, executor="aot", runtime="crt")
    assert ex.footprint.workspace in main_size(factory, "workspace_sizes")
    infos = (info for name, info in factory.function_metadata.items() if "fused" in name)
    assert ex.footprint.kernel_workspace == max(int(*i.workspace_sizes.values()) for i in infos)
    assert ex.footprint.weights == WEIGHT.nbytes  # both convolutions are one kernel


def test_an_aot_module_runs_here_and_can_be_stepped_edited_and_saved(expected, tmp_path):
    ex = rx.explore(model().with_attr("executor", Executor("aot")), inputs=X)
    assert ex.options.executor.name == "aot"
    np.testing.assert_allclose(ex.run()[0], expected, rtol=1e-5)
    assert ex.verify().ok
    np.testing.assert_allclose(ex.step_values(4).outputs["t4"], expected, rtol=1e-5)
    assert "softmax_exp:" in ex.source("result", "asm")
    ex.set_constant(0, np.zeros_like(WEIGHT))
    assert abs(ex.run()[0] - expected).max() > 1e-3
    ex.save(tmp_path / "aot.rxz")
    assert rx.explore(tmp_path / "aot.rxz").options.executor.startswith("aot")


def test_the_context_makes_relay_build_give_the_same_build(firmware, factory):
    with firmware.context():
        assert c_of(relay.build(firmware.module, params=firmware.params)) == c_of(factory)
    assert relay.build(tvm.IRModule.from_expr(relay.var("x", shape=())), "llvm").graph_json


def test_an_executor_attribute_that_is_not_in_force_says_so():
    module = tvm.IRModule.from_expr(relay.exp(relay.var("x", shape=(2,))))
    ex = rx.explore(module.with_attr("executor", Executor("aot")), executor="graph")
    ex.rebuild()
    assert ex.plan.executor == "graph"
    assert "executor attribute (aot) is not in force" in ex.plan.note
    assert dict(ex.footprint) == {"weights": 0, "inputs_outputs": 16, "workspace": 0}


def test_what_relay_build_returned_for_aot_opens(factory, firmware):
    ex = rx.explore(factory)
    assert list(ex.steps.kernel) == list(firmware.steps.kernel)
    assert dict(ex.footprint) == dict(firmware.footprint)
    assert ordered(ex.source(None, "c")) == c_of(factory)
    assert "nn.conv2d" in set(ex.nodes.op)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"executor": "aott"}, "no executor 'aott'.*aot, graph, vm"),
        ({"executor": "aot -interface=c"}, "no setting 'interface'"),
        ({"runtime": 3}, "not an executor or a runtime"),
    ],
)
def test_a_wrong_executor_is_refused(options, message):
    with pytest.raises(rx.LoadError, match=message):
        rx.explore(model(), **options)


@pytest.mark.parametrize(("op", "note"), [(relay.round, "built with"), (relay.negative, "set")])
def test_vectors_in_c_name_the_setting_that_avoids_them(op, note):
    ex = rx.explore(op(relay.var("x", shape=(64,))), target="c", executor="aot", runtime="crt")
    ex.rebuild()
    assert f"{note} tir.disable_vectorize" in ex.plan.note


def test_a_quantized_convolution_is_deleted_with_its_bias_and_requantize():
    x = relay.var("x", shape=(1, 2, 3, 3), dtype="int8")
    zero, one = relay.const(0), relay.const(1.0)
    weight = relay.const(np.ones((2, 2, 1, 1), "int8"))
    sums = relay.qnn.op.conv2d(x, weight, zero, zero, one, one, kernel_size=(1, 1), channels=2)
    biased = relay.nn.bias_add(sums, relay.const([1, 2]))
    ex = rx.explore(relay.clip(relay.qnn.op.requantize(biased, one, zero, one, zero), 0, 5))
    assert {"%1", "%2"} <= set(ex.preview_delete("%0"))
    ex.delete("%0")
    data = np.arange(-9, 9, dtype="int8").reshape(1, 2, 3, 3)
    np.testing.assert_array_equal(ex.run(data)[0], data.clip(0, 5))


@pytest.mark.parametrize("config", [NO_VECTORS, USMP])
def test_an_output_that_tvms_main_function_never_writes_is_named(config):
    x = relay.var("x", shape=(2, 2))
    value = relay.exp(x)
    outputs = relay.Tuple([value, x, relay.reshape(value, (4,))])
    ex = rx.explore(outputs, target="c", executor="aot", config=config)
    with pytest.warns(UserWarning, match="never writes output 2:"):
        ex.run(np.ones((2, 2), "float32"))
    assert "never writes output 2:" in ex.plan.note


def test_an_executor_with_an_open_quote_is_refused():
    with pytest.raises(rx.LoadError, match="closing quotation"):
        rx.explore(model(), executor="aot -interface-api='c")


def test_without_usmp_a_kernel_that_follows_its_weights_has_its_c():
    ex = rx.explore(plain(config={**NO_VECTORS, "tir.usmp.enable": False}))
    for name in ex.kernels.index:
        assert f" {name}(" in ex.source(name, "c")


def test_the_offline_page_has_the_offsets(factory, tmp_path):
    path = rx.explore(factory).export_html(tmp_path / "page.html", languages=["c"], passes=False)
    assert '"offset"' in json.dumps(contents(path)["order"]["chart"])
