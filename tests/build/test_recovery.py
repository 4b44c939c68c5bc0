"""Trouble outside the model: the explorer survives it, says what it is, and recovers."""

import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import tvm
from tvm import relay, rpc
from tvm.relay.prelude import Prelude

import relay_explorer as rx
from relay_explorer.build.fork_runner import ForkRunner
from relay_explorer.dialects import remote
from relay_explorer.dialects.relay.internals import registries
from relay_explorer.graph.tensors import Tensor

X = np.float32([0, 1])


def exp(name="x"):
    return relay.exp(relay.var(name, shape=(2,)))


def test_a_sequential_span_prints_as_its_first_span():
    first, second = (tvm.ir.Span(tvm.ir.SourceName(name), 1, 1, 1, 1) for name in ("one", "two"))
    span = tvm.ir.base.SequentialSpan([first, second])
    x, weight = relay.var("x", shape=(2,), span=span), relay.const(X, span=span)
    ex = rx.explore(relay.Call(relay.op.get("add"), [x, weight], span=span))
    assert "span=one:1:1" in ex.source(None, "relay").split("\n")[ex.listing.lines["result"]]
    assert b"span=one:1:1" in ex._session.dialect.byoc.reproducer(ex.graph)["module.txt"]


def test_a_crash_of_the_printer_is_an_error(monkeypatch):
    ex = rx.explore(exp())
    monkeypatch.setattr(ex._session.dialect.ir, "print_module", lambda _: os.abort())
    with pytest.raises(rx.ExplorerError, match="Printing the module crashed"):
        ex.source(None, "relay")


@pytest.mark.slow
@pytest.mark.parametrize("typed", [True, False])
def test_the_prelude_keeps_its_generic_types(typed):
    module = tvm.IRModule()
    Prelude(module)
    _, cons, nil = module.get_type("List")
    x = relay.var("x", shape=(2,))
    head = module.get_global_var("hd")(cons(relay.exp(x), nil()))
    module["main"] = relay.Function([x], relay.negative(head))
    checked = relay.transform.InferType()(module)
    module = checked if typed else module
    ex = rx.explore(module, inputs=X)
    assert not ex.graph.errors
    tvm.ir.assert_structural_equal(ex.module, relay.transform.InferType()(module))
    np.testing.assert_allclose(ex.run()[0], -np.exp(X), rtol=1e-6)
    ex.delete(ex.nodes.index[ex.nodes.op == "exp"][0])
    np.testing.assert_array_equal(ex.run()[0], -X)


def test_a_failed_link_and_a_lost_folder_are_built_again(monkeypatch):
    ex = rx.explore(exp(), inputs=X)
    with monkeypatch.context() as patch, pytest.raises(rx.BuildError, match="compiler"):
        patch.setenv("CXX", "not-installed-yet")
        ex.run()
    np.testing.assert_allclose(ex.run()[0], np.exp(X), rtol=1e-6)
    shutil.rmtree(ex.plan.program.folder)
    np.testing.assert_allclose(ex.run()[0], np.exp(X), rtol=1e-6)


def test_a_script_replays_arguments_from_other_libraries():
    model = relay.var("x", shape=(2, 2)) * relay.const(np.float32([[1, -2], [-3, 4]]))
    ex, again = rx.explore(model), rx.explore(model)
    ex.set_constant(0, 5, at=ex.constant_table(0) < 0)
    ex.set_constant(0, 7, at=(pd.Index([0]), pd.Series([True, False])))
    ex.scale_constant(0, Fraction(1, 2))
    exec(ex.script(), {"ex": again})
    np.testing.assert_array_equal(again.constant(0), [[3.5, 2.5], [2.5, 2]])


def test_a_long_series_of_edits_is_not_replayed_from_its_start():
    calls, series = [], [Tensor(np.zeros(2))]
    for count in range(1, 101):
        series.append(series[-1].changed(lambda array: calls.append(array.__iadd__(1))))
        assert series[-1].array()[0] == count
    assert len(calls) < 400
    assert [tensor.array()[0] for tensor in reversed(series)] == list(range(100, -1, -1))


def test_a_library_with_a_control_character_in_a_name_reopens(tmp_path):
    path = rx.explore(exp("x\x1b")).export_library(tmp_path / "model.so")
    ex = rx.explore(path, trust=True, inputs={"x\x1b": X})
    np.testing.assert_allclose(ex.run()[0], np.exp(X), rtol=1e-6)


@pytest.mark.slow
def test_it_works_under_a_limit_of_address_space():
    program = """
import resource, psutil, relay_explorer as rx
from tvm import relay
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (900 << 20), -1))
print(rx.explore(relay.exp(relay.var("x", shape=())), inputs={"x": 0.0}).run()[0])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.strip() == "1.0", done.stderr


@pytest.mark.slow
def test_a_server_that_drops_an_expired_session_reports_a_timeout():
    """The proxy acts as TVM's C++ server does: it takes whole seconds, and then hangs up."""
    server, listener = rpc.Server("127.0.0.1"), socket.create_server(("127.0.0.1", 0))
    keys = []

    def forward(source, sink):
        while data := source.recv(65536):
            sink.sendall(data)

    def proxy():
        client, _ = listener.accept()
        with client, socket.create_connection(("127.0.0.1", server.port)) as upstream:
            magic, size = (client.recv(4, socket.MSG_WAITALL) for _ in range(2))
            keys.append(client.recv(int.from_bytes(size, "little"), socket.MSG_WAITALL))
            key = keys[0].partition(b" ")[0]
            upstream.sendall(magic + len(key).to_bytes(4, "little") + key)
            for ends in ((client, upstream), (upstream, client)):
                threading.Thread(target=forward, args=ends, daemon=True).start()
            time.sleep(3)
            for end in (client, upstream):
                end.shutdown(socket.SHUT_RDWR)

    thread = threading.Thread(target=proxy, daemon=True)
    thread.start()
    device = rx.Remote("127.0.0.1", listener.getsockname()[1], timeout=0.5)
    try:
        with pytest.raises(rx.RunError) as caught, remote.session(device) as session:
            thread.join()
            session.get_function("tvm.rpc.server.upload")
    finally:
        server.terminate()
        listener.close()
    assert keys[0].endswith(b"-timeout=1")
    assert caught.value.ending == "timeout"


def test_a_child_does_not_inherit_the_lock_of_another_threads_tvm_error():
    x, runner = relay.var("x"), ForkRunner(30)
    assert not hasattr(x, "absent")  # the first backtrace is slow

    def raise_errors():
        for _ in range(20):
            hasattr(x, "absent")

    for _ in range(5):
        (thread := threading.Thread(target=raise_errors)).start()
        assert runner.run(lambda _: hasattr(x, "absent"), "The job", rx.RunError) is False
        thread.join()


def test_a_cell_may_replace_an_op_attribute_while_another_thread_reads_the_registry():
    reader = threading.Thread(target=registries.ops_with, args=["TOpPattern"])

    class Rule:
        def __call__(self, call):
            return True

        def __del__(self):  # TVM holds the registry's lock meanwhile
            reader.start()
            time.sleep(0.1)

    def replace_rule(_):
        tvm.ir.register_op_attr("add", "target.replaced", Rule())
        relay.op.get("add").reset_attr("target.replaced")
        reader.join()
        return "done"

    assert ForkRunner(10).run(replace_rule, "The job", rx.RunError) == "done"


def test_a_patterns_variable_needs_no_annotation():
    module, box = tvm.IRModule(), relay.GlobalTypeVar("Box")
    wrap = relay.Constructor("Wrap", [relay.TensorType((2,), "float32")], box)
    module[box] = relay.TypeData(box, [], [wrap])
    x, inner = relay.var("x", shape=(2,)), relay.var("inner")
    clause = relay.Clause(relay.PatternConstructor(wrap, [relay.PatternVar(inner)]), -inner)
    module["main"] = relay.Function([x], relay.Match(wrap(x), [clause]))
    np.testing.assert_array_equal(rx.explore(module, inputs=X).run()[0], -X)
