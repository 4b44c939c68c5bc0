"""`tvm.ir.save_json` for a Relay module, also where that fails on a `let`."""

import tvm
from tvm import relay


def save(module: tvm.IRModule) -> str:
    try:
        return str(tvm.ir.save_json(module))
    except tvm.TVMError:
        # TVM does not number a let's virtual device, and relies on another expression to share
        # it. None does if all others were loaded from JSON, so one is saved beside the module.
        text = str(tvm.ir.save_json([module, relay.Tuple([])]))
        return text.replace('"root": 1,', '"root": 2,', 1)
