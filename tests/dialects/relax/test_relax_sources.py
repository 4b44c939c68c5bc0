"""TVMScript, PyTorch, ONNX, and the TVMs that are refused."""

import subprocess
import textwrap
import warnings

import numpy as np
import onnx
import pytest
import torch
import torch_models
import tvm
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper
from relax_scripts import MODULES, X, assert_true_to_relax_build, module_of, only, partitioned
from tvm import relax

import relay_explorer as rx
from relay_explorer import dialects


@pytest.mark.parametrize("module", [*MODULES.values(), partitioned(bind_constants=True)])
def test_printed_text_and_saved_work_open_as_the_same_module(module, tmp_path):
    text = textwrap.indent(f"Here:\n```python\n{module.script(show_meta=True)}\n```", "  ")
    ex = rx.explore(text.replace("\n", "\r\n"))
    tvm.ir.assert_structural_equal(ex.module, module)
    assert set(ex.nodes.layer) == {""}
    again = rx.explore(ex.save(tmp_path / "work.rxz"))
    tvm.ir.assert_structural_equal(again.module, module)
    assert list(again.nodes.index) == list(ex.nodes.index)


def test_text_runs_only_with_trust(tmp_path):
    sign, path = tmp_path / "ran", tmp_path / "model.py"
    path.write_text(f"open({str(sign)!r}, 'w').close()\n{MODULES['recursive']}")
    for source in (path, path.read_text()):
        with pytest.raises(rx.LoadError, match="trust=True"):
            rx.explore(source)
    assert not sign.exists()
    assert "twice" in rx.explore(path, trust=True).nodes.index and sign.exists()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return R.add(x, y)", "line 3"),
        ("return R.add(x, x", "not valid Python at line 3"),
        ('return R.layout_transform(x, metadata["tir.IndexMap"][0])', "show_meta=True"),
        ("return R.matmul(x, x)", "line 3.*[Mm]atmul"),
    ],
)
def test_bad_text_gets_its_line_and_cause(body, message):
    with pytest.raises(rx.LoadError, match=message):
        rx.explore(
            f'@R.function\ndef main(x: R.Tensor((2, 3), "float32")):\n    {body}\n', trust=True
        )


def test_a_module_whose_entry_has_another_name_and_attached_params():
    function = module_of(lambda x, w: x * w, x=(2, 4), w=(4,))["main"]
    attrs = {"global_symbol": "forward", "num_input": 1, "params": [tvm.runtime.tensor(X[0])]}
    module = tvm.IRModule({"forward": function.with_attrs(attrs)})
    ex = rx.explore(module, inputs=X)
    tvm.ir.assert_structural_equal(ex.module, module)
    ex.set_constant("w", 2.0)
    assert_array_equal(ex.run()[0], 2 * X)
    assert_array_equal(ex.module["forward"].attrs["params"][0].numpy(), [2] * 4)


@pytest.fixture(scope="module")
def resnet():
    model, image = torch_models.resnet18(width=2, classes=5), torch.linspace(-1, 1, 3072)
    image = image.reshape(1, 3, 32, 32)
    return rx.explore(model, inputs={"x": image}), model(image).detach().numpy()


def test_pytorch_keeps_its_names_and_its_outputs(resnet):
    ex, expected = resnet
    convolutions = ex.nodes.layer[ex.nodes.op == "nn.conv2d"]
    assert {"conv1", "layer1.0.conv1", "layer4.0.downsample.0"} <= set(convolutions)
    assert ex.nodes.layer[only(ex, "matmul")] == "fc" and list(ex.inputs) == ["x"]
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert_allclose(ex.run()[0], expected, rtol=1e-4, atol=1e-6)
    placed = ex.placement.groupby("op").status.agg(set)
    assert placed["nn.conv2d"] == placed["nn.batch_norm"] == placed["nn.relu"] == {"kernel"}
    assert list(placed[["permute_dims", "reshape"]]) == [{"folded"}, {"no-op"}]
    ex.delete(ex.nodes.index[ex.nodes.op == "nn.relu"][1])
    assert len(ex.rebuild().compiled) == 1
    ex.undo()


def test_exported_c_matches_pytorch(resnet, tmp_path):
    ex, expected = resnet
    folder = ex.export_c(tmp_path)
    ex.inputs["x"].tofile(folder / "x.bin")
    subprocess.run("make -s CFLAGS=-O0 && ./model x.bin y.bin", shell=True, cwd=folder, check=True)
    assert_allclose(np.fromfile(folder / "y.bin", "float32"), expected[0], rtol=1e-4, atol=1e-6)


def test_a_negative_index_stays_inside_the_tensor_and_weights_keep_their_names():
    class Last(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x)[:, -1]

    model = Last(4, 3)
    ex = rx.explore(model, inputs=X)
    assert_allclose(ex.run()[0], model(torch.from_numpy(X)).detach().numpy(), rtol=1e-5)
    assert ex.repairs.what.str.contains("negative indices").any()
    assert_array_equal(ex.constant("weight"), model.weight.detach().numpy())


def test_an_empty_vector_is_skipped_by_cat():
    class Cached(torch.nn.Module):
        def forward(self, x):
            return torch.cat([torch.tensor([]), x], dim=-2) * 2

    assert_array_equal(rx.explore(Cached(), inputs=X).run()[0], X * 2)


def test_bools_and_small_integers_accumulate_in_int64():
    class Running(torch.nn.Module):
        def forward(self, x):
            return (x != 0).cumsum(0), x.cumsum(0), x.cumprod(0)

    outputs = rx.explore(Running(), inputs=np.int8([100, 100, 0])).run()
    assert [o.tolist() for o in outputs] == [[1, 2, 2], [100, 200, 200], [100, 10000, 0]]


@pytest.mark.parametrize("dtype", ["float16", pytest.param("bfloat16", marks=pytest.mark.slow)])
def test_convolutions_and_products_stay_in_half_precision(dtype):
    torch.manual_seed(0)
    layers = torch.nn.Conv1d(2, 3, 2), torch.nn.Linear(4, 4), torch.nn.Linear(4, 2, bias=False)
    model = torch.nn.Sequential(*layers).eval().to(getattr(torch, dtype))
    x = torch.randn(1, 2, 5).to(getattr(torch, dtype))
    (output,) = rx.explore(model, inputs=x).run()
    assert output.dtype.name == dtype
    assert_allclose(output.astype("float32"), model(x).detach().float(), rtol=1e-2)


def test_what_relax_cannot_import_is_named():
    class Odd(torch.nn.Module):
        def forward(self, x):
            return torch.digamma(x)

    with pytest.raises(rx.LoadError, match="cannot import these PyTorch ops: digamma"):
        rx.explore(Odd(), inputs=X)
    with pytest.raises(rx.LoadError, match="Open the module that it was built from"):
        rx.explore(relax.build(module_of(lambda x: x, x=(1,)), "llvm"))


def onnx_model(activation):
    weight = numpy_helper.from_array(X.T.copy(), "w")
    nodes = [
        helper.make_node("MatMul", ["input.1", "w"], ["product"], "fc"),
        helper.make_node(activation, ["product"], ["y"], "act"),
    ]
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width])]
        for name, width in (("input.1", 4), ("y", 2))
    ]
    graph = helper.make_graph(nodes, "model", *ends, [weight])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def test_onnx(tmp_path):
    onnx.save(onnx_model("Relu"), tmp_path / "model.onnx")
    ex = rx.explore(tmp_path / "model.onnx", inputs={"input.1": X})
    assert list(ex.nodes.layer[ex.nodes.kind == "op"]) == ["fc", "act"]
    assert_array_equal(ex.run()[0], np.maximum(X @ X.T, 0))
    assert_array_equal(ex.constant("w"), X.T)
    assert_true_to_relax_build(ex)
    with pytest.raises(rx.LoadError, match="cannot import these ONNX ops: NoSuchOp"):
        rx.explore(onnx_model("NoSuchOp"))


@pytest.mark.parametrize("version", dialects.versions.CRASHING_FFI)
def test_an_ffi_that_crashes_is_refused(version, tmp_path, monkeypatch):
    record = tmp_path / f"apache_tvm_ffi-{version}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: apache-tvm-ffi\nVersion: {version}\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(rx.LoadError, match=rf'ffi {version} crashes.*pip install "\.\[relax\]"'):
        rx.explore(MODULES["kernels"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet", "encoder", "lstm"])
def test_whole_models_are_true_to_pytorch_and_relax_build(name):
    torch.manual_seed(0)
    model, shape = {
        "resnet": (torch_models.resnet18(), (1, 3, 64, 64)),
        "encoder": (torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), (1, 5, 16)),
        "lstm": (torch.nn.LSTM(4, 6), (3, 1, 4)),
    }[name]
    x = torch.randn(shape)
    ex, expected = rx.explore(model.eval(), inputs=x), model(x)
    first = expected[0] if name == "lstm" else expected
    assert_allclose(ex.run()[0], first.detach().numpy(), rtol=1e-3, atol=1e-5)
    assert_true_to_relax_build(ex)


@pytest.mark.parametrize("value", [-np.inf, np.inf, np.nan])
def test_a_printed_constant_that_is_not_finite_is_read_back(value):
    x = tvm.relax.Var("x", tvm.relax.TensorType((2,), "float32"))
    builder = tvm.relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(tvm.relax.op.add(x, tvm.relax.const(value, "float32")))
    ex = rx.explore(builder.get().script(show_meta=True), trust=True)
    np.testing.assert_array_equal(ex.constant(ex.constants.index[0]), value)
