// A Relay pass that needs only the runtime's headers, which every TVM has.
//
//   swap = rx.compile_pass("swap_op.cc", "example.SwapOp")                 # relu becomes tanh
//   swap = rx.compile_pass("swap_op.cc", "example.SwapOp", args=["tanh", "sigmoid"])
//   ex.apply(swap)
//
// Without <tvm/relay/*.h> an expression is an opaque ObjectRef. All the rest is reached through
// the global functions that TVM's own Python side calls.
#include <tvm/runtime/container/array.h>
#include <tvm/runtime/container/map.h>
#include <tvm/runtime/container/string.h>
#include <tvm/runtime/registry.h>

#include <iostream>
#include <string>
#include <unordered_map>

using namespace tvm::runtime;

namespace {

const PackedFunc& Global(const std::string& name) {
  const PackedFunc* found = Registry::Get(name);
  ICHECK(found != nullptr) << "This TVM has no global function " << name;
  return *found;
}

ObjectRef Field(const ObjectRef& node, const char* name) {
  return Global("node.NodeGetAttr")(node, name);
}

// Rebuilds a dataflow graph from its inputs down, with each call of one op calling another.
class Swapper {
 public:
  Swapper(const std::string& from, const std::string& to)
      : from_(Global("ir.GetOp")(from)), to_(Global("ir.GetOp")(to)) {}

  ObjectRef Rewrite(const ObjectRef& function) {
    TypedPackedFunc<void(ObjectRef)> visit([this](ObjectRef expr) { made_[expr] = Remake(expr); });
    Global("relay.analysis.post_order_visit")(function, visit);
    return New(function);
  }

  int swapped = 0;

 private:
  ObjectRef New(const ObjectRef& expr) const {
    auto found = made_.find(expr);
    return found == made_.end() ? expr : found->second;
  }

  ObjectRef NewList(const ObjectRef& list) const {
    Array<ObjectRef> items;
    for (const ObjectRef& item : Downcast<Array<ObjectRef>>(list)) items.push_back(New(item));
    return items;
  }

  ObjectRef Remake(const ObjectRef& expr) {
    const std::string kind = expr->GetTypeKey();
    const ObjectRef keep;  // a null field stays as it was
    if (kind == "relay.Call") {
      ObjectRef op = Field(expr, "op");
      swapped += op.same_as(from_);
      return Global("relay.ir.CallWithFields")(expr, op.same_as(from_) ? to_ : New(op),
                                               NewList(Field(expr, "args")), keep, keep, keep, keep);
    }
    if (kind == "relay.Tuple") {
      return Global("relay.ir.TupleWithFields")(expr, NewList(Field(expr, "fields")), keep, keep);
    }
    if (kind == "relay.TupleGetItem") {
      return Global("relay.ir.TupleGetItemWithFields")(expr, New(Field(expr, "tuple_value")), keep,
                                                       keep, keep);
    }
    if (kind == "relay.Function") {
      return Global("relay.ir.FunctionWithFields")(expr, keep, New(Field(expr, "body")), keep, keep,
                                                   keep, keep, keep);
    }
    ICHECK(kind != "relay.Let" && kind != "relay.If" && kind != "relay.Match")
        << "SwapOp handles dataflow graphs only, and this one has a " << kind;
    return expr;
  }

  ObjectRef from_, to_;
  std::unordered_map<ObjectRef, ObjectRef, ObjectPtrHash, ObjectPtrEqual> made_;
};

ObjectRef SwapOp(const std::string& from, const std::string& to) {
  TypedPackedFunc<ObjectRef(ObjectRef, ObjectRef, ObjectRef)> on_function(
      [from, to](ObjectRef function, ObjectRef /* module */, ObjectRef /* context */) {
        Swapper swapper(from, to);
        ObjectRef result = swapper.Rewrite(function);
        std::cout << "SwapOp: " << swapper.swapped << " x " << from << " -> " << to << std::endl;
        return result;
      });
  ObjectRef info = Global("transform.PassInfo")(0, "SwapOp", Array<String>(), false);
  return Global("relay._transform.MakeFunctionPass")(on_function, info);
}

}  // namespace

// This is the `name` to give to compile_pass or load_pass.
TVM_REGISTER_GLOBAL("example.SwapOp").set_body([](TVMArgs args, TVMRetValue* result) {
  *result = args.size() == 2 ? SwapOp(args[0], args[1]) : SwapOp("nn.relu", "tanh");
});
