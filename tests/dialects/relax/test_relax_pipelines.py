"""Building with the user's own pipeline, held against `relax.build` with the same one."""

import numpy as np
import pytest
import relax_scripts
import tvm
from tvm import relax
from tvm.relax import dpl, transform

import relay_explorer as rx
from relay_explorer.dialects.relax.internals import moved
from relay_explorer.errors import BuildError, LoadError

X = np.random.default_rng(0).standard_normal((2, 4)).astype("float32")


def model():
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((2, 4), "float32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            product = builder.emit(relax.op.matmul(x, relax.const(np.eye(4, dtype="f"))), "product")
            positive = builder.emit(relax.op.nn.relu(product), "positive")
            scores = builder.emit_output(relax.op.nn.softmax(positive), "scores")
        builder.emit_func_output(scores)
    return builder.get()


def run(executable):
    vm, calls = relax.VirtualMachine(executable, tvm.cpu()), []
    vm.set_instrument(lambda _, name, before, *rest: calls.extend([name] * before) or 0)
    output = vm["main"](tvm.runtime.tensor(X)).numpy()
    return output, [name for name in calls if not name.startswith("vm.builtin")]


@pytest.mark.parametrize(
    ("pipeline", "note", "kernel"),
    [
        ("default", 'pipeline "default"', "relu"),
        pytest.param(
            "zero",
            'pipeline "zero", then tvm.compile\'s',
            "fused_matmul_relu",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "fusing", "fusing default pipeline", "fused_matmul_relu", marks=pytest.mark.slow
        ),
    ],
)
def test_a_registered_name(pipeline, note, kernel, tmp_path):
    ex = rx.explore(rx.explore(model(), inputs=X, pipeline=pipeline).save(tmp_path / "work"))
    with ex.context():
        output, calls = run(tvm.compile(ex.module))
    assert list(ex.steps.kernel) == calls
    np.testing.assert_array_equal(ex.run()[0], output)
    assert (ex.plan.note, ex.kernel_of("positive").name) == (note, kernel)
    assert ("FuseOps" in set(ex.passes.name)) == kernel.startswith("fused")
    assert ex.verify().ok
    assert run(tvm.compile(ex.module, "llvm"))[1] == ["matmul", "relu", "softmax"]


def test_a_pass_sees_the_real_weights_and_runs_again():
    scale = [2.0]

    @tvm.transform.module_pass(opt_level=0, name="Mine")
    def mine(module, _):
        weight = module["main"].body.blocks[0].bindings[0].value.args[1].value.numpy()
        operand = dpl.wildcard()

        def rewrite(_, matches):
            return relax.op.multiply(
                matches[operand], relax.const(weight[0, 0] * scale[0], "float32")
            )

        relu = dpl.is_op("relax.nn.relu")(operand)
        rewritten = tvm.IRModule({"main": dpl.rewrite_call(relu, rewrite, module["main"])})
        return relax.get_pipeline("default")(rewritten)

    ex = rx.explore(model(), inputs=X, pipeline=mine)
    for change in (lambda: None, lambda: ex.scale_constant(0, 3), lambda: scale.insert(0, 0.5)):
        change()
        output, calls = run(relax.build(ex.module, "llvm", relax_pipeline=mine))
        np.testing.assert_array_equal(ex.run()[0], output)
    assert list(ex.steps.kernel) == calls
    assert ex.plan.note == "your pipeline Mine"
    assert [ex.kernel_of(i).name for i in ("product", "scores")] == ["matmul", "softmax"]
    assert "LegalizeOps" in set(ex.passes.name)
    with ex.context():
        np.testing.assert_array_equal(run(tvm.compile(ex.module))[0], output)


@pytest.mark.slow
def test_an_op_that_a_pass_regroups_is_placed_rightly_or_unknown(tmp_path):
    pattern = dpl.is_op("relax.nn.relu")(dpl.is_op("relax.matmul")(dpl.wildcard(), dpl.wildcard()))
    passes = [
        transform.FuseOpsByPattern([("both", pattern)], bind_constants=False),
        transform.LegalizeOps(),
    ]
    ex = rx.explore(model(), inputs=X, pipeline=[*passes, transform.FuseTIR()])
    assert ex.verify().ok
    first, last = ex.steps.nodes
    assert set(first) <= {"product", "positive"}
    assert last == ("scores",)
    assert all(ex.placement.status[i] == "unknown" for i in {"product", "positive"} - set(first))
    with pytest.warns(UserWarning, match="pipeline is code"):
        ex.save(tmp_path / "work")


def test_bad_pipelines():
    with pytest.raises(LoadError, match=r"No pipeline 'zer' is registered.*Did you mean 'zero'"):
        rx.explore(model(), pipeline="zer")
    with pytest.raises(LoadError, match="a registered name or a pass, not an int"):
        rx.explore(model(), pipeline=3)
    with pytest.raises(BuildError, match="must return the IRModule"):
        rx.explore(model(), pipeline=lambda module: None).rebuild()


def test_a_failure_of_fusion_offers_the_build_of_tvm_compile():
    ex = rx.explore(relax_scripts.ONLY_TUPLES, inputs=[X[0], X[1]], trust=True)
    with pytest.raises(BuildError, match=r"(?s)FuseTIR.*set_options\(pipeline='default'\)"):
        ex.rebuild()
    ex.set_options(pipeline="default")
    np.testing.assert_array_equal(ex.run()[0], X[1])


@pytest.mark.slow
def test_nothing_is_offered_where_tvm_compile_fails_too():
    @tvm.ir.instrument.pass_instrument
    class Failing:
        def run_before_pass(self, module, info):
            assert info.name != "LegalizeOps"

    with pytest.raises(BuildError) as failure:
        rx.explore(model(), instruments=[Failing()]).rebuild()
    assert "tvm.compile" not in str(failure.value)


def weighted(writes):
    """A model with two weights, and a pipeline that may double the second in place."""
    rng, weights = np.random.default_rng(1), []
    builder, value = relax.BlockBuilder(), relax.Var("x", relax.TensorType((2, 4), "float32"))
    with builder.function("main", [value]):
        for columns in (4, 3):
            weights.append(rng.standard_normal((4, columns)).astype("float32"))
            value = builder.emit(relax.op.matmul(value, relax.const(weights[-1])))
        builder.emit_func_output(value)

    def pipeline(module):
        tensor = moved.data_of(module["main"].body.blocks[0].bindings[1].value.args[1])
        tensor.copyfrom(tensor.numpy() * (2 if writes else 1))
        return module

    return rx.explore(builder.get(), inputs=X, pipeline=pipeline), weights


@pytest.mark.parametrize("writes", [False, True])
def test_only_weights_that_the_pipeline_leaves_alone_are_passed_as_arguments(writes):
    ex, (first, second) = weighted(writes)
    np.testing.assert_allclose(ex.run()[0], X @ first @ second * (1 + writes), rtol=1e-5)
    assert len(ex.plan.program.lifted) == 2 - writes


@pytest.mark.slow
def test_a_pipeline_may_add_a_function_that_calls_the_entry():
    def pipeline(module):
        builder, x = relax.BlockBuilder(module), relax.Var("x", relax.TensorType((2, 4), "float32"))
        with builder.function("twice", [x]):
            builder.emit_func_output(builder.emit(module.get_global_var("main")(x)))
        return builder.get()

    ex = rx.explore(model(), inputs=X, pipeline=pipeline)
    np.testing.assert_array_equal(ex.run()[0], run(tvm.compile(model(), "llvm"))[0])
    assert ex.plan.program.lifted == ()
