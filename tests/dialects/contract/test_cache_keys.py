"""Whatever changes a kernel in one notebook neither reaches another, nor is missed in that one."""

import importlib
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tvm
from numpy.testing import assert_allclose
from tvm import topi

import relay_explorer as rx
from relay_explorer import dialects
from relay_explorer.build import builder
from relay_explorer.build.fork_runner import ForkRunner
from relay_explorer.build.kernel_cache import KernelCache
from relay_explorer.dialects.common import kernel_code

models = importlib.import_module(f"contract_{dialects.installed().name}")
op, ON_RELAY = models.operators, models.NAME == "relay"
X = np.float32([[[[1, 2, 3]]]])
SOFTMAX = np.exp(X) / np.exp(X).sum()


def intrinsic_rule():
    name = "tir.exp" if ON_RELAY else "tirx.exp"
    home = tvm.ir if hasattr(tvm.ir, "register_intrin_lowering") else tvm.tirx
    home.register_intrin_lowering(name, "llvm", f=lambda call: call.args[0] + 3.0, level=99)
    return X / X.sum()


def legalization():
    if ON_RELAY:
        tvm.relay.op.register_legalize("nn.softmax", lambda _, args, __: -args[0], level=99)
    else:
        tvm.ir.register_op_attr(
            "relax.nn.softmax", "FLegalize", lambda b, c: b.call_te(topi.negative, c.args[0]), 99
        )
    return -X


def strategy():
    @tvm.target.override_native_generic_func("doubling_strategy")
    def doubling(a, b, c, d):
        chosen = tvm.relay.op.op.OpStrategy()
        chosen.add_implementation(
            lambda _, inputs, __: [inputs[0] * 2],
            lambda _, outputs, __: tvm.te.create_schedule(outputs[0].op),
        )
        return chosen

    tvm.relay.op.op.register_strategy("nn.softmax", doubling, level=99)
    return X * 2


def patched_python():
    """With TVM's own function, so that no code of the user's gives it away."""
    topi.nn.softmax = topi.nn.log_softmax
    return np.log(SOFTMAX)


def in_another_notebook(work):
    return ForkRunner(300).run(lambda _: work(), "The test", rx.BuildError)


def softmax():
    return rx.explore(models.module_of(op.nn.softmax, x=X.shape), inputs=X)


slow = pytest.mark.slow


@pytest.mark.parametrize(
    "change",
    [
        intrinsic_rule,
        pytest.param(patched_python, marks=slow),
        pytest.param(legalization, marks=slow),
        *[pytest.param(strategy, marks=slow)] * ON_RELAY,
    ],
)
def test_a_change_to_tvm_is_followed_and_does_not_spread(change, empty_cache):
    ex = softmax()

    def changed():
        wanted = change()
        return ex.run()[0], wanted

    assert_allclose(*in_another_notebook(changed), rtol=1e-5)  # before anything is cached
    assert_allclose(ex.run()[0], SOFTMAX, rtol=1e-5)
    assert_allclose(*in_another_notebook(changed), rtol=1e-5)  # with a plan, and a full cache
    assert softmax().rebuild().compiled == ()


@slow
def test_a_replaced_global_function_is_called_though_the_kernel_is_cached():
    def refuse(*_):
        raise RuntimeError("the replacement was called")

    def replaced():
        register = tvm.register_func if ON_RELAY else tvm.register_global_func
        register("target.build.llvm", refuse, override=True)
        ex.run()

    ex = softmax()
    ex.run()
    with pytest.raises(rx.BuildError, match="the replacement was called"):
        in_another_notebook(replaced)


def shifted():
    """The pool, which changes nothing, gives the kernel the labels of an op with a layout."""
    module = models.module_of(
        lambda x: op.nn.max_pool2d(x, (1, 1)) + models.const(1234.5), x=X.shape
    )
    return rx.explore(module, inputs=X)


def write_to(content, path):
    Path(path).write_bytes(content)


@pytest.fixture
def wrong_entry(empty_cache):
    """A cached kernel with a valid checksum, whose machine code adds another number."""
    shifted().rebuild()
    cache = KernelCache()
    right, wrong = np.float32(1234.5).tobytes(), np.float32(7).tobytes()
    for key in {key for known in builder._known_entries.values() for key in known.values()}:
        if entry := cache.get(key):
            *parts, code = kernel_code.unpack_entry(entry)
            save = partial(write_to, code.replace(right, wrong))
            cache.put(key, kernel_code.pack_entry(*parts, save_object=save))
    ex = shifted()
    assert_allclose(ex.run()[0], X + 7)
    return ex


def test_verify_reports_a_wrong_entry_evicts_it_and_drops_the_shortcuts(wrong_entry):
    report = wrong_entry.verify()
    assert not report.ok and "Output 0 differs in 3 of 3 values" in report.differences[0]
    assert_allclose(wrong_entry.run()[0], X + 1234.5)
    assert "since verify failed" in wrong_entry.plan.note
    assert_allclose(shifted().run()[0], X + 1234.5)
    assert wrong_entry.verify().ok


def test_a_fresh_build_replaces_a_wrong_entry(wrong_entry):
    wrong_entry.rebuild(fresh=True)
    assert_allclose(wrong_entry.run()[0], X + 1234.5)
    other = shifted()
    assert other.rebuild().compiled == ()
    assert_allclose(other.run()[0], X + 1234.5)
