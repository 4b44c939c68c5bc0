"""Wrong schedules and TIR passes on Relax, each inside a model of over 50 ops."""

import os
import re

import numpy as np
import pytest
import tvm
import tvm_ffi
from fault_models import normal, only, onnx_around
from relax_fault_models import around
from tvm import relax, s_tir
from tvm.s_tir import dlight
from tvm.s_tir import meta_schedule as ms
from tvm.tirx.compilation_pipeline import PIPELINE_MAP

import relay_explorer as rx

pytestmark = pytest.mark.slow


def deep(op, before=41, after=9):
    return rx.explore(onnx_around(f"b = {op}(a)", before, after, "4, 8"), inputs=normal(4, 8))


def truncate(schedule):
    schedule.unsafe_set_dtype(schedule.get_sblock("T_softmax_exp"), 0, "int32")


class Truncating(dlight.ScheduleRule):
    def apply(self, function, target, tunable):
        if "T_softmax_exp" not in function.script():
            return None
        truncate(schedule := s_tir.Schedule(function))
        return schedule


def truncating_database(module):
    database, target = ms.database.MemoryDatabase(), tvm.target.Target("llvm")
    for task in ms.relax_integration.extract_tasks(relax.get_pipeline("zero")(module), target):
        if "softmax" in task.task_name:
            truncate(schedule := s_tir.Schedule(task.dispatched[0]))
            workload = database.commit_workload(task.dispatched[0])
            record = ms.database.TuningRecord(schedule.trace, workload, [1.0], target)
            database.commit_tuning_record(record)
    return database


@pytest.mark.parametrize("source", ["edit", "database", "rule"])
def test_a_wrong_schedule(source):
    ex = deep("Softmax")
    right, softmax = ex.run()[0], only(ex, "nn.softmax")
    if source == "edit":
        ex.schedule(softmax, truncate)
    elif source == "database":
        ex.set_options(tuning=truncating_database(ex.module))
    else:
        scheduling = dlight.ApplyDefaultSchedule(Truncating())
        ex.set_options(pipeline=[relax.get_pipeline("zero"), scheduling])
    finding = ex.bisect()
    assert (finding.cause, finding.node) == ("kernel", softmax)
    assert finding.kernel == ex.kernel_of(softmax).name
    assert finding.pass_name == ("ApplyDefaultSchedule" if source == "rule" else None)
    ex.apply_remedy()
    np.testing.assert_array_equal(ex.run()[0], right)


def test_a_replaced_kernel_that_overwrites_its_input():
    ex = around("c = R.cos(a)", "b = R.add(c, a)", opt_level=0)
    right, script = ex.run()[0], ex.prim_func("c").script()
    operand = re.search(r"def \w+\((\w+):", script)[1]
    store = r"( +)\w+(\[.*?\]) = T.cos.*"
    ex.set_kernel("c", re.sub(store, rf"\g<0>\n\1{operand}\2 = T.float32(0)", script))
    finding = ex.bisect()
    assert (finding.node, finding.nodes) == ("c", ("c", "b"))
    assert "several kernels" in finding.notes[0]
    ex.apply_remedy()
    np.testing.assert_array_equal(ex.run()[0], right)


def test_rounding_that_changes_the_output_is_not_called_exact():
    lines = "c = R.abs(a)", "d = R.maximum(a, R.negative(a))", "b = R.sign(R.subtract(c, d))"
    ex = around(*lines, opt_level=0, ops=2)
    ex.set_kernel(
        "c", re.sub(r"T.fabs.*", r"\g<0> * T.float32(1.0000002)", ex.prim_func("c").script())
    )
    finding = ex.bisect()
    assert finding.ok and "Rounding adds up" in finding.notes[0]
    assert re.match("On its own operands, each op agrees .* within", finding.message)


def planted(fault):
    @tvm.tirx.transform.prim_func_pass(opt_level=0, name="Planted")
    def lower(function, module, context):
        def swap(call):
            return fault(call.args[0]) if getattr(call.op, "name", "") == "tirx.cos" else call

        return tvm_ffi.structural_map(function, (tvm.ir.Call, swap))

    return lower


@pytest.mark.parametrize("form", ["registered", "called", "patched", "crashing"])
def test_a_wrong_tir_pass(form, monkeypatch):
    ex = deep("Cos", 26, 26)
    right = ex.run()[0]
    wrong = planted((lambda _: os.abort()) if form == "crashing" else tvm.tirx.sin)
    stock, *finalizers = PIPELINE_MAP["s_tir"]()
    if form == "patched":
        both = tvm.transform.Sequential([tvm.tirx.transform.FlattenBuffer(), wrong])
        monkeypatch.setattr(tvm.tirx.transform, "FlattenBuffer", lambda: both)
    else:
        lowering = tvm.transform.Sequential([wrong, stock])
        if form == "called":
            as_pass = tvm.transform.module_pass(opt_level=0, name="MyLowering")
            lowering = as_pass(lambda module, _: stock(wrong(module)))
        monkeypatch.setitem(PIPELINE_MAP, "s_tir", lambda: (lowering, *finalizers))
    finding = ex.bisect()
    assert finding.kind == ("crash" if form == "crashing" else "mismatch")
    assert (finding.cause, finding.pass_name, finding.ops) == ("kernel", "Planted", ("cos",))
    if form == "called":  # TVM switches off only what a Sequential runs
        assert finding.remedy is None
    else:
        ex.apply_remedy()
        np.testing.assert_array_equal(ex.run()[0], right)
