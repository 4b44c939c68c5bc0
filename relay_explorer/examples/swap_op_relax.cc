// A Relax pass that needs only the FFI's headers, which every TVM has.
//
//   swap = rx.compile_pass("swap_op_relax.cc", "example.SwapOp")         # relu becomes tanh
//   ex.apply(swap)
//
// Without <tvm/relax/*.h> an expression is an opaque object. Its fields are read by reflection,
// and new ones are made by the global functions that TVM's own Python side calls.
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/function.h>
#include <tvm/ffi/reflection/accessor.h>
#include <tvm/ffi/reflection/registry.h>
#include <tvm/ffi/rvalue_ref.h>
#include <tvm/ffi/string.h>

#include <iostream>

using namespace tvm::ffi;

namespace {

Function Global(const char* name) { return Function::GetGlobalRequired(name); }

Any Field(const ObjectRef& node, const char* type_key, const char* name) {
  return reflection::FieldGetter(type_key, name)(node);
}

ObjectRef SwapOp() {
  Function on_function = Function::FromTyped([](RValueRef<ObjectRef> given, Any, Any) {
    ObjectRef function = *std::move(given);
    ObjectRef from = Global("ir.GetOp")("relax.nn.relu").cast<ObjectRef>();
    int swapped = 0;
    // relu and tanh give the same type, so only the op of each call has to change.
    Function rewrite = Function::FromTyped([&](ObjectRef call, ObjectRef /* matches */) {
      ++swapped;
      Array<ObjectRef> args = Field(call, "ir.Call", "args").cast<Array<ObjectRef>>();
      return Global("relax.op.tanh")(args[0]);
    });
    Any anything = Global("relax.dpl.WildcardPattern")();
    Any pattern = Global("relax.dpl.CallPattern")(Global("relax.dpl.ExprPattern")(from),
                                                  Array<Any>{anything}, false);
    Any result = Global("relax.dpl.rewrite_call")(pattern, rewrite, function);
    std::cout << "SwapOp: " << swapped << " x nn.relu -> tanh" << std::endl;
    return result;
  });
  Any info = Global("transform.PassInfo")(0, "SwapOp", Array<String>(), false);
  return Global("relax.transform.MakeFunctionPass")(on_function, info).cast<ObjectRef>();
}

}  // namespace

// This is the `name` to give to compile_pass or load_pass.
TVM_FFI_STATIC_INIT_BLOCK() { reflection::GlobalDef().def("example.SwapOp", SwapOp); }
