"""A Relax model around a few given ops, and a pass that plants a fault."""

import tvm
import tvm_ffi
from fault_models import normal
from tvm import relax

import relay_explorer as rx

X = normal(8, 8)


def around(*middle, functions="", ops=26, **options):
    """The lines of `middle` make `b` from `a`."""

    def chain(first, name, last):
        names = [first, *(f"{name}{i}" for i in range(ops - 1)), last]
        return [f"{names[i + 1]} = R.{('sin', 'negative')[i % 2]}({names[i]})" for i in range(ops)]

    body = "\n            ".join([*chain("x", "h", "a"), *middle, *chain("b", "t", "y")])
    text = f"""
@I.ir_module
class Module:{functions}
    @R.function
    def main(x: R.Tensor((8, 8), "float32")):
        cls = Module
        with R.dataflow():
            {body}
            R.output(y)
        return y"""
    return rx.explore(text, inputs=X, trust=True, **options)


def swapping(old, new):
    @tvm.transform.module_pass(opt_level=0, name="Planted")
    def planted(module, context):
        def swap(call):
            return new(call.args[0]) if getattr(call.op, "name", "") == old else call

        changed = module.clone()
        for name, function in module.functions.items():
            changed[name] = tvm_ffi.structural_map(function, (tvm.ir.Call, swap))
        return relax.transform.Normalize()(changed)

    return planted
