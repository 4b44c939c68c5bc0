"""A Relax search runs the model while it is compiled, and stops at a value that is far off."""

import numpy as np
import pytest
import tvm
from relax_fault_models import X, around, swapping
from tvm import relax
from tvm.tirx.compilation_pipeline import PIPELINE_MAP

from relay_explorer.debug.model_search import ModelSearch
from relay_explorer.debug.tolerance import Tolerance
from relay_explorer.debug.trial_runner import TrialRunner
from relay_explorer.debug.whole_model import finished, whole_model


def written(ex):
    runner = TrialRunner(ex._session, "Testing", Tolerance(), None, lambda _: None)
    return ModelSearch(runner, None).written


def test_one_run_gives_the_outputs_and_the_inner_values_and_leaves_its_kernels_to_the_explorer():
    ex = around("b = R.cumsum(a, axis=0)", ops=1)
    reference = written(ex)
    trial = whole_model(reference, ex.options)
    np.testing.assert_allclose(trial.stored["b"], np.sin(X).cumsum(0), atol=1e-5)
    assert reference.runner.builds == 1
    assert ex.rebuild().compiled == ()
    np.testing.assert_array_equal(trial.actual[0], ex.run()[0])
    assert ex.verify().ok


def test_the_run_stops_at_the_wrong_value():
    ex = around(
        "b = R.cos(a)",
        ops=2,
        pipeline=[relax.transform.LegalizeOps(), swapping("tirx.cos", tvm.tirx.sin)],
    )
    reference = written(ex)
    assert reference.values
    trial = whole_model(reference, ex.options, may_stop=True)
    assert trial.unfinished and list(trial.stored) == ["h0", "a", "b"]
    np.testing.assert_array_equal(finished(reference, ex.options, trial).actual[0], ex.run()[0])


@pytest.mark.slow
def test_a_fault_that_needs_many_ops_is_found_after_the_stop():
    wrong = swapping("tirx.cos", tvm.tirx.sin)

    @tvm.transform.module_pass(opt_level=0, name="InLargeModules")
    def in_large_modules(module, context):
        return wrong(module) if len(module["main"].body.blocks[0].bindings) >= 7 else module

    pipeline = [relax.transform.LegalizeOps(), in_large_modules]
    finding = around("b = R.cos(a)", ops=6, pipeline=pipeline).bisect()
    assert (finding.pass_name, finding.node) == ("InLargeModules", "b")


def crashing(op):
    """A pass after which the kernel of this op aborts as it runs."""
    return swapping(op, lambda x: x + tvm.tirx.call_extern("float32", "abort"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "kind"), [("cos", "exp", "mismatch"), ("exp", "cos", "crash")]
)
def test_of_a_wrong_value_and_a_crash_the_earlier_is_found(first, second, kind):
    passes = [swapping("tirx.cos", tvm.tirx.sin), crashing("tirx.exp")]
    lines = f"first = R.{first}(a)", f"b = R.{second}(first)"
    ex = around(*lines, ops=3, pipeline=[relax.transform.LegalizeOps(), *passes])
    finding = ex.bisect()
    assert (finding.kind, finding.node) == (kind, "first")


@pytest.mark.slow
def test_a_kernel_that_does_not_compile_ends_the_run():
    broken = swapping(
        "tirx.cos", lambda x: tvm.tirx.call_llvm_pure_intrin("float32", "llvm.trap", x)
    )
    finding = around("b = R.cos(a)", pipeline=[relax.transform.LegalizeOps(), broken]).bisect()
    assert (finding.stage, finding.node) == ("build", "b")


@pytest.mark.slow
def test_a_fault_that_only_llvms_optimizer_brings_is_not_blamed_on_a_pass():
    lines = "root = R.sqrt(a)", "lost = R.isnan(root)", 'b = R.astype(lost, "float32")'
    ex = around(*lines, ops=2, target={"kind": "llvm", "fast-math": True})
    finding = ex.bisect()
    assert (finding.cause, finding.pass_name, finding.nodes) == ("kernel", None, ("lost",))
    assert finding.remedy.label == "Build for llvm"


def test_a_registered_tir_pass_sees_all_kernels_together_and_by_their_names(monkeypatch):
    wrong = swapping("tirx.cos", tvm.tirx.sin)

    @tvm.transform.module_pass(opt_level=0, name="Planted")
    def planted(module, context):
        names = {name.name_hint for name in module.functions}
        return wrong(module) if names == {"tir_sin", "cumsum", "fused_tir_cos_tir_sin"} else module

    stock, *finalizers = PIPELINE_MAP["s_tir"]()
    lowering = tvm.transform.Sequential([planted, stock])
    monkeypatch.setitem(PIPELINE_MAP, "s_tir", lambda: (lowering, *finalizers))
    ex = around("sums = R.cumsum(a, axis=0)", "b = R.cos(sums)", ops=1)
    reference = written(ex)
    trial = whole_model(reference, ex.options)
    sums = np.sin(X).cumsum(0)
    assert reference.runner.builds == 1
    np.testing.assert_allclose(trial.actual[0], np.sin(np.sin(sums)), atol=1e-5)
    np.testing.assert_allclose(reference.values["b"][0], np.cos(sums), atol=1e-5)
