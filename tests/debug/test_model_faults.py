"""Faults of Relay's passes and kernels."""

import runpy

import numpy as np
import pytest
import tvm
from fault_models import normal, only, relay_around
from reproducers import reproduce
from tvm import relay, te, topi
from tvm.relay.testing.temp_op_attr import TempOpAttr

import relay_explorer as rx
from relay_explorer.build.fork_runner import ForkRunner
from relay_explorer.dialects.relay.internals.plain_loops import drop_schedules

REASSOCIATED = """
def @main(%u: Tensor[(3), float32]) { %0 = add(%u, 1e+09f); %1 = add(%0, -1e+09f); tanh(%1) }"""
LOCAL_FUNCTION = """
def @main(%u: Tensor[(3), float32]) {
  let %f = fn (%v: Tensor[(3), float32]) { %0 = add(%v, 1e+09f); %1 = add(%0, -1e+09f); tanh(%1) };
  %2 = %f(%u); negative(%2)
}"""
NO_KERNEL_SIZE = """
def @main(%x: Tensor[(1, 4, 6, 6), float32], %k: Tensor[(4, 4, 3, 3), float32]) {
  %0 = tanh(%x); %1 = nn.conv2d(%0, %k); negative(%1)
}"""


def test_a_pass_that_runs_even_at_level_0_is_named_and_switched_off():
    ex = rx.explore(REASSOCIATED, inputs=normal(3), opt_level=0)
    finding = ex.bisect()
    assert (finding.cause, finding.pass_name) == ("pass", "SimplifyExpr")
    assert finding.nodes == ("%0", "%1") and not finding.notes
    assert not ex.compare().ok.all() and ex.last_finding is finding
    ex.apply_remedy()
    np.testing.assert_array_equal(ex.run()[0], [0, 0, 0])


def test_a_build_error_names_its_pass_its_node_and_a_way_round():
    with pytest.raises(rx.BuildError, match=r"disabled_pass=\['AlterOpLayout'\]") as raised:
        rx.explore(NO_KERNEL_SIZE).run()
    assert (raised.value.pass_name, raised.value.node) == ("AlterOpLayout", "%1")


def branching(then, otherwise):
    return f"""
def @main(%x: Tensor[(1, 4, 6, 6), float32], %k: Tensor[(4, 4, 3, 3), float32], %c: bool) {{
  %0 = sin(%x);
  %9 = if (%c) {{ {then} }} else {{ {otherwise} }};
  negative(%9)
}}"""


@pytest.mark.slow
def test_a_fault_is_followed_into_the_branch_that_was_taken():
    text = branching("%1 = add(%0, 1e+09f); %2 = add(%1, -1e+09f); tanh(%2)", "cos(%0)")
    ex = rx.explore(text, inputs=[normal(1, 4, 6, 6), normal(4, 4, 3, 3), np.array(True)])
    finding = ex.bisect()
    assert (finding.pass_name, finding.ops) == ("SimplifyExpr", ("add", "add"))
    assert finding.node in finding.nodes


@pytest.mark.slow
def test_a_build_error_names_the_op_inside_a_branch():
    ex = rx.explore(branching("%1 = nn.conv2d(%0, %k, padding=[1, 1, 1, 1]); tanh(%1)", "cos(%0)"))
    with pytest.raises(rx.BuildError) as raised:
        ex.run()
    assert raised.value.node == ex.bisect().node == only(ex, "nn.conv2d")


@pytest.mark.slow
def test_a_fault_in_a_recursive_function_names_its_call():
    text = """
def @repeat(%v: Tensor[(3), float32], %n: int32) -> Tensor[(3), float32] {
  %0 = equal(%n, 0);
  if (%0) { %v } else {
    %1 = add(%v, 1e+09f); %2 = add(%1, -1e+09f); %3 = subtract(%n, 1); @repeat(%2, %3)
  }
}
def @main(%u: Tensor[(3), float32]) { %4 = sin(%u); %5 = @repeat(%4, 2); tanh(%5) }"""
    finding = rx.explore(text, inputs=normal(3)).bisect()
    assert finding.pass_name == "SimplifyExpr" and "(@repeat)" in finding.headline
    assert not finding.minimal


@pytest.mark.slow
def test_a_crash_is_followed_into_the_branch_of_the_real_inputs():
    text = """
def @main(%x: Tensor[(3), int32], %y: Tensor[(3), int32]) {
  %0 = min(%y); %1 = greater(%0, 0);
  %2 = if (%1) { divide(%x, %y) } else { %3 = negative(%x); mod(%3, %y) };
  abs(%2)
}"""
    finding = rx.explore(text, inputs=[np.int32([1, 2, 3]), np.int32([0, 0, 0])]).bisect()
    assert (finding.kind, finding.ops) == ("crash", ("mod",))


@pytest.mark.slow
def test_a_fault_is_followed_into_a_local_function():
    finding = rx.explore(LOCAL_FUNCTION, inputs=normal(3)).bisect()
    assert (finding.ops, finding.minimal) == (("add", "add"), True)


def test_a_module_with_a_local_function_is_saved_and_takes_a_pass(tmp_path):
    """`tvm.ir.save_json` fails on it."""
    ex = rx.explore(rx.explore(LOCAL_FUNCTION).module, inputs=normal(3))
    ex.save(tmp_path / "model.rxz")
    tvm.ir.assert_structural_equal(rx.explore(tmp_path / "model.rxz").module, ex.module)
    ex.apply("FoldConstant")
    assert "tanh" in set(ex.nodes.op)


class CosineToSine(relay.ExprMutator):
    def visit_call(self, call):
        call = super().visit_call(call)
        return relay.sin(call.args[0]) if getattr(call.op, "name", "") == "cos" else call


@pytest.fixture
def deep():
    return rx.explore(relay_around(relay.cos, shape=(2, 8)), inputs=normal(2, 8))


@pytest.mark.slow
def test_a_pass_that_the_user_applied(deep):
    @relay.transform.function_pass(opt_level=0, name="Planted")
    def planted(function, module, context):
        return CosineToSine().visit(function)

    before, ids = deep.run()[0], set(deep.nodes.index)
    deep.apply(planted)
    finding = deep.bisect()
    assert (finding.cause, finding.pass_name, finding.ops) == ("pass", "Planted", ("sin",))
    assert finding.node not in ids
    deep.apply_remedy()
    np.testing.assert_array_equal(deep.run()[0], before)


@pytest.mark.slow
def test_a_wrong_legalization(deep):
    with TempOpAttr("cos", "FTVMLegalize", lambda attrs, args, types: relay.sin(args[0])):
        finding = deep.bisect()
    assert (finding.cause, finding.pass_name, finding.ops) == ("pass", "Legalize", ("cos",))


@pytest.mark.slow
def test_a_wrong_schedule():
    relay.build(tvm.IRModule.from_expr(-relay.var("x", shape=(2,))), "llvm")  # as notebooks do

    def schedule(attrs, outputs, target):
        plan = te.create_schedule(outputs[0].op)
        (stage,) = (s for s in plan.stages if getattr(s.op, "reduce_axis", ()))
        stage.set_store_predicate(stage.op.axis[1].var < 3)
        return plan

    def strategy(attrs, inputs, out_type, target):
        chosen = relay.op.OpStrategy()
        chosen.add_implementation(lambda _, args, __: [topi.nn.dense(*args)], schedule, "planted")
        return chosen

    model = relay_around(lambda x: relay.nn.dense(x, relay.const(normal(8, 8))), shape=(2, 8))
    generic = tvm.target.override_native_generic_func("planted_strategy")(strategy)
    with TempOpAttr("nn.dense", "FTVMStrategy", generic):
        finding = rx.explore(model, inputs=normal(2, 8), opt_level=2).bisect()
    assert (finding.cause, finding.pass_name, finding.ops) == ("kernel", None, ("nn.dense",))
    assert "dense" in finding.kernel


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mismatch", "crash"])
def test_a_wrong_tir_pass(deep, kind, tmp_path):
    source = tmp_path / "planted.py"
    source.write_text(f"""
import os, tvm

@tvm.tir.transform.prim_func_pass(opt_level=0, name="Planted")
def planted(function, module, context):
    def swap(call):
        if getattr(call.op, "name", "") == "tir.cos":
            return {"os.abort()" if kind == "crash" else "tvm.tir.sin(call.args[0])"}
    body = tvm.tir.stmt_functor.ir_transform(function.body, None, swap, ["tir.Call"])
    return function.with_body(body)

config = {{"tir.add_lower_pass": [(1, planted)]}}""")
    deep.set_options(config=runpy.run_path(source)["config"])
    finding = deep.bisect()
    assert (finding.kind, finding.cause, finding.pass_name) == (kind, "kernel", "Planted")
    assert finding.ops == ("cos",)
    script = finding.save(tmp_path / "bug")
    assert (reproduce(script)[0], reproduce(script, source)[0]) == (2, 1)


@pytest.mark.slow
def test_no_remedy_is_offered_for_a_model_that_fails_as_written():
    text = "def @main(%x: Tensor[(3), int32]) { %0 = subtract(%x, %x); divide(%x, %0) }"
    finding = rx.explore(text).bisect()
    assert (finding.node, finding.remedy) == ("result", None)


@pytest.mark.slow
def test_a_pass_is_named_under_the_aot_executor_too():
    assert rx.explore(REASSOCIATED, executor="aot").bisect().pass_name == "SimplifyExpr"


def test_a_dynamic_op_with_a_scalar_operand_can_be_computed_as_written():
    ex = rx.explore("def @main(%u: Tensor[(?), float32]) { add(%u, 2f) }", inputs=normal(3))
    finding = ex.bisect()
    assert finding.ok and "Not checked" in finding.notes[0] and "FoldConstant" in finding.notes[0]


@pytest.mark.slow
def test_a_pass_is_named_in_a_dynamic_model():
    finding = rx.explore(REASSOCIATED.replace("(3)", "(?)"), inputs=normal(3)).bisect()
    assert (finding.pass_name, finding.node) == ("SimplifyExpr", "%1")


@pytest.mark.slow
def test_an_op_whose_result_has_no_dtype():
    text = "def @main(%u: Tensor[(8), float32]) { %0 = exp(%u); %1 = argsort(%0); (%0, %1) }"
    finding = rx.explore(text).bisect()
    assert (finding.kind, finding.node) == ("build-error", "%1")


def test_a_large_error_that_is_only_rounding_comes_with_the_size_of_its_values():
    import torch

    torch.manual_seed(0)
    finding = rx.explore(torch.nn.Linear(256, 8), inputs=torch.randn(4, 256) * 1e6).bisect()
    assert finding.kind == "ok"
    (note,) = (note for note in finding.notes if note.startswith("The largest error is at"))
    assert 1e5 < float(note.rpartition(" ")[2].rstrip(".")) < 1e7


def test_the_module_as_written_has_no_schedule_after_the_notebook_has_built():
    module = tvm.IRModule.from_expr(relay.exp(relay.var("x", shape=(64, 64))))

    def is_parallel(unscheduled):
        if unscheduled:
            drop_schedules()
        return "__tvm_parallel_lambda" in relay.build(module, "llvm").get_lib().get_source()

    assert is_parallel(False)
    assert not ForkRunner(60).run(lambda _: is_parallel(True), "The build", rx.BuildError)
