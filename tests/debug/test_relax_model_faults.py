"""Faults of Relax's passes and kernels, each inside a model of over 50 ops."""

import numpy as np
import pytest
import tvm
from fault_models import normal, only, torch_around
from relax_fault_models import around, swapping
from reproducers import reproduce
from tvm import relax, topi

import relay_explorer as rx
from relay_explorer.debug.model_search import ModelSearch
from relay_explorer.debug.tolerance import Tolerance
from relay_explorer.debug.trial_runner import TrialRunner

MATMUL = """
    @T.prim_func(s_tir=True, private=True)
    def product(A: T.Buffer((8, 8), "float32"), B: T.Buffer((8, 8), "float32"), C: T.Buffer((8, 8), "float32")):
        for i, j, k in T.grid(8, 8, 8):
            with T.sblock("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = T.float32(0)
                C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
"""  # noqa: E501
CALLING = """
@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def helper(a: T.handle("float32"), b: T.handle("float32")):
        A = T.decl_buffer((8, 8), "float32", data=a)
        B = T.decl_buffer((8, 8), "float32", data=b)
        for i, j in T.grid(8, 8):
            B[i, j] = T.cos(A[i, j])
    @T.prim_func(private=True, s_tir=True)
    def outer(A: T.Buffer((8, 8), "float32"), B: T.Buffer((8, 8), "float32")):
        Module.helper(A.data, B.data)
    @R.function
    def main(x: R.Tensor((8, 8), "float32")):
        return R.call_tir(Module.outer, (x,), R.Tensor((8, 8), "float32"))
"""
RECURSIVE = """
@I.ir_module
class Module:
    @R.function(private=True)
    def again(v: R.Tensor((8,), "float32"), c: R.Tensor((), "bool")) -> R.Tensor((8,), "float32"):
        if c:
            w = Module.again(R.cos(v), R.logical_not(c))
        else:
            w = R.negative(v)
        return w

    @R.function
    def main(x: R.Tensor((8,), "float32"), c: R.Tensor((), "bool")):
        return Module.again(x, c)
"""
BRANCHING = """
@I.ir_module
class Module:
    @R.function(private=True)
    def helper(v: R.Tensor((8,), "float32")) -> R.Tensor((8,), "float32"):
        return R.negative(R.cos(R.sin(v)))

    @R.function
    def main(x: R.Tensor((8,), "float32"), c: R.Tensor((), "bool")):
        a = R.exp(x)
        if c:
            b = Module.helper(a)
        else:
            b = R.abs(R.cos(a))
        return R.negative(b)
"""


@pytest.mark.parametrize("ops", [1, pytest.param(26, marks=pytest.mark.slow)])
def test_a_primfunc_that_cannot_be_fused(ops):
    call = 'b = R.call_tir(cls.product, (a, a), R.Tensor((8, 8), "float32"))'
    ex = around(call, functions=MATMUL, ops=ops)
    with pytest.raises(rx.BuildError, match="A way round") as raised:
        ex.run()
    assert (raised.value.pass_name, raised.value.node) == ("FuseTIR", "b")
    assert ex.bisect().node == "b"
    ex.apply_remedy()
    np.testing.assert_allclose(ex.value("b"), ex.value("a") @ ex.value("a"), atol=1e-5)


@pytest.mark.slow
def test_a_group_of_nothing_but_tuples(tmp_path):
    lines = "inner = (x, a)", "outer = (inner, a)", "first = outer[0]", "pick = first[1]"
    finding = around(*lines, "b = R.cumsum(pick, axis=0)").bisect()
    assert (finding.kind, finding.pass_name, finding.node) == ("build-error", "FuseTIR", "pick")
    assert finding.message.endswith("has only tuples, and no op.")
    assert reproduce(finding.save(tmp_path / "bug"))[0] == 1


@pytest.mark.slow
@pytest.mark.parametrize("form", ["list", "function", "applied"])
def test_a_wrong_graph_pass(form):
    planted = swapping("relax.cos", relax.op.tanh)
    ex = around("b = R.cos(a)")
    right = ex.run()[0]
    if form == "applied":
        ex.apply(planted)
    else:
        ex.set_options(pipeline=[planted] if form == "list" else lambda module: planted(module))
    finding = ex.bisect()
    assert (finding.cause, finding.pass_name) == ("pass", "Planted")
    assert finding.nodes == (only(ex, "tanh" if form == "applied" else "cos"),)
    ex.apply_remedy()
    np.testing.assert_allclose(ex.run()[0], right, atol=1e-6)


@pytest.mark.slow
def test_a_wrong_pass_over_the_kernels():
    passes = [relax.transform.LegalizeOps(), swapping("tirx.cos", tvm.tirx.sin)]
    finding = around("b = R.cos(a)", pipeline=passes).bisect()
    assert (finding.pass_name, finding.nodes) == ("Planted", ("b",))


@pytest.mark.slow
@pytest.mark.parametrize("form", [list, tvm.transform.Sequential])
def test_a_wrong_pass_that_cannot_be_switched_off(form):
    rules = {"relax.cos": lambda builder, call: builder.call_te(topi.sin, call.args[0])}
    passes = [relax.transform.FoldConstant(), relax.transform.LegalizeOps(rules)]
    ex = around("b = R.cos(a)", pipeline=form([*passes, relax.get_pipeline("zero")]))
    finding = ex.bisect()
    assert (finding.pass_name, finding.nodes) == ("LegalizeOps", ("b",))
    assert finding.needs == "the pipeline"


def test_a_primfunc_that_calls_another_fails_as_in_plain_tvm():
    ex = rx.explore(CALLING, inputs=normal(8, 8), trust=True)
    target = tvm.target.Target("llvm")
    plain = relax.build(ex.module, target, relax_pipeline=relax.get_default_pipeline(target))
    machine = relax.VirtualMachine(plain, tvm.cpu())
    with pytest.raises(TypeError, match="Expected 2 arguments"):
        machine["main"](*map(tvm.runtime.tensor, ex.inputs.values()))
    with pytest.raises(rx.RunError, match="Expected 2 arguments"):
        ex.run()


@pytest.mark.slow
@pytest.mark.parametrize("condition", [True, False])
def test_a_fault_is_followed_into_the_branch_and_the_function(condition):
    passes = [swapping("relax.cos", relax.op.tanh)]
    ex = rx.explore(BRANCHING, inputs=[normal(8), np.array(condition)], pipeline=passes)
    finding, function = ex.bisect(), "helper" if condition else "main"
    assert (finding.pass_name, finding.ops) == ("Planted", ("cos",))
    assert ex.nodes.function[finding.node] == function
    assert ex.compare().ok[only(ex, "exp")]


@pytest.mark.slow
def test_the_reproducer_of_a_recursive_function_builds(tmp_path):
    passes = [swapping("relax.cos", relax.op.tanh)]
    finding = rx.explore(RECURSIVE, inputs=[normal(8), np.array(True)], pipeline=passes).bisect()
    assert (finding.pass_name, finding.minimal) == ("Planted", False)
    (setup := tmp_path / "setup.py").write_text("pipeline = 'zero'")
    assert reproduce(finding.save(tmp_path / "bug"), setup)[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("exported", [False, True])
def test_a_pytorch_layer_that_is_imported_wrongly(exported):
    import torch

    model, x = torch_around(torch.nn.AvgPool2d(2, divisor_override=1)), torch.randn(1, 4, 6, 6)
    finding = rx.explore(torch.export.export(model, (x,)) if exported else model, inputs=x).bisect()
    assert (finding.cause, finding.layer, finding.minimal) == ("import", "odd", True)


@pytest.mark.slow
def test_a_large_kernel_as_written_gives_the_bits_of_a_plain_build():
    import torch
    from torch import nn

    layers = nn.Conv2d(16, 32, 3), nn.AvgPool2d(3, 1), nn.Flatten(2), nn.Linear(784, 128)
    ex = rx.explore(nn.Sequential(*layers).eval(), inputs=torch.randn(1, 16, 32, 32))
    runner = TrialRunner(ex._session, "Testing", Tolerance(), None, lambda _: None)
    written = ModelSearch(runner, None).written
    machine = relax.VirtualMachine(tvm.compile(ex.module, "llvm"), tvm.cpu())
    plain = machine["main"](*map(tvm.runtime.tensor, ex.inputs.values()))
    np.testing.assert_array_equal(written.values[written.units.ids[-1]][0], plain.numpy())
    assert "opt-level=0" in written.options.target
