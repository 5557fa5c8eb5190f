#include "torchscript/translate.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include "aten/table.h"
#include "bytecode/builder.h"
#include "support/settings.h"
#include "torchscript/backend.h"
#include "torchscript/inlining.h"

namespace jitfuse::torchscript {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;
using Values = BytecodeBuilder::Values;

/// Has TorchScript meet the error that is being handled in the place of `node`, so that it gets the
/// usual traceback and type.
void raise_at(jit::Node* node) {
  static const c10::Symbol rethrow = [] {
    jit::registerOperator(jit::Operator(
        "jitfuse::rethrow() -> ()", [](Stack& /*none*/) { throw; },
        c10::AliasAnalysisKind::CONSERVATIVE));
    return c10::Symbol::fromQualString("jitfuse::rethrow");
  }();
  const auto graph = std::make_shared<jit::Graph>();
  graph->appendNode(graph->create(rethrow, 0))->copyMetadata(node);
  Stack stack;
  jit::InterpreterState(jit::Code(graph, "")).run(stack);
}

/// Whether it is an instruction of TorchScript's interpreter, with no operator that does the same.
bool needs_interpreter(const jit::Node* node) {
  return node->kind() == prim::RaiseException || node->kind() == c10::aten::warn ||
         node->kind() == prim::isinstance || node->maybeOperator() == nullptr;
}

/// Has TorchScript's interpreter run a copy of `node`.
Operation interpreted(jit::Node* node) {
  const auto graph = std::make_shared<jit::Graph>();
  jit::Node* copy =
      graph->createClone(node, [&](jit::Value* /*value*/) { return graph->addInput(); });
  for (size_t at = 0; at < node->inputs().size(); ++at) {
    copy->input(at)->copyMetadata(node->input(at));
  }
  for (jit::Value* output : graph->appendNode(copy)->outputs()) {
    graph->registerOutput(output);
  }
  return [code = jit::Code(graph, "")](Stack& stack) { jit::InterpreterState(code).run(stack); };
}

Operator operator_of(jit::Node* node) {
  Operator called = describe(node);
  if (needs_interpreter(node)) {
    called.operation = interpreted(node);
  } else if (called.handle) {
    return called;
  } else if (jit::Operation operation = node->getOperation();
             node->getOperator().hasOperation() && called.schema->is_vararg()) {
    called.operation = [operation, count = node->inputs().size()](Stack& stack) mutable {
      stack.emplace_back(static_cast<int64_t>(count));
      operation(stack);
    };
  } else {
    called.operation = std::move(operation);
  }
  return called;
}

/// As TorchScript leaves a `with` block after an error.
void exit_after_error(Stack& manager) {
  jit::Function& exit = manager[0].toObjectRef().type()->getMethod("__exit__");
  manager.resize(4);
  exit.run(manager);
}

/// An object that can hold itself cannot be put together from its attributes.
bool may_hold_anything(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::AnyType || type->kind() == c10::TypeKind::InterfaceType ||
         std::ranges::any_of(type->containedTypes(), may_hold_anything);
}

class Translator {
 public:
  explicit Translator(std::shared_ptr<jit::Graph> graph) : graph_(std::move(graph)) {}

  Bytecode run() {
    const Values inputs =
        c10::fmap(graph_->inputs(), [&](auto* /*each*/) { return builder_.input(""); });
    return builder_.finish(emit(graph_->block(), inputs));
  }

 private:
  void bind(at::ArrayRef<jit::Value*> values, const Values& numbers) {
    for (size_t at = 0; const jit::Value* value : values) {
      builder_.name(numbers_[value] = numbers[at++],
                    value->hasDebugName() ? value->debugNameBase() : "%" + value->debugName());
    }
  }

  Values numbers_of(at::ArrayRef<jit::Value*> values) const {
    return c10::fmap(values, [&](const jit::Value* value) { return numbers_.at(value); });
  }

  Values emit(jit::Block* block, const Values& inputs) {
    bind(block->inputs(), inputs);
    for (jit::Node* node : block->nodes()) {
      bind(node->outputs(), emit(node, numbers_of(node->inputs())));
    }
    return numbers_of(block->outputs());
  }

  Values emit(jit::Node* node, const Values& in) {
    const size_t results = node->outputs().size();
    const auto slot = [&] {
      const auto& owner = node->input(0)->type()->expectRef<c10::ClassType>();
      return owner.getAttributeSlot(node->s(c10::attr::name));
    };
    if (node->kind() == prim::Constant) {
      return {builder_.constant(jit::toIValue(node->output()).value())};
    }
    const std::function raise = [owner = graph_, node] { raise_at(node); };
    builder_.locate({locator_of(node), needs_interpreter(node) ? nullptr : raise});
    if (node->kind() == prim::CreateObject && describe(node).role == Role::Construct) {
      const c10::TypePtr type = node->output()->type();
      return {builder_.pack(type, Values(type->containedTypes().size(), builder_.constant({})))};
    }
    switch (node->kind()) {
      case prim::If:
        return builder_.branch(in[0], results,
                               [&](bool taken) { return emit(node->blocks()[taken ? 0 : 1], {}); });
      case prim::Loop:
        return builder_.loop(in,
                             [&](const Values& given) { return emit(node->blocks()[0], given); });
      case prim::unchecked_cast:
        return in;
      case prim::ListConstruct:
      case prim::TupleConstruct:
      case prim::DictConstruct:
        return {builder_.pack(node->output()->type(), in)};
      case prim::Enter:
        builder_.protect(in[0], exit_after_error);
        return in;
      case prim::Exit:
        builder_.end_protection();
        return in;
      case prim::ListUnpack:
      case prim::TupleUnpack:
        return builder_.unpack(in[0], results);
      case prim::GetAttr:
        return {builder_.attribute(in[0], slot())};
      case prim::SetAttr:
        builder_.set_attribute(in[0], slot(), in[1]);
        return {};
      default:
        return builder_.call(operator_of(node), in,
                             c10::fmap(node->outputs(), [](auto* each) { return each->type(); }));
    }
  }

  std::shared_ptr<jit::Graph> graph_;
  BytecodeBuilder builder_;
  std::unordered_map<const jit::Value*, int> numbers_;
};

}  // namespace

Bytecode translate(jit::Graph& graph) { return Translator(with_managers_inlined(graph)).run(); }

std::string name_of(const jit::Node* node) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  return schema != nullptr ? c10::toString(schema->operator_name()) : node->kind().toQualString();
}

Operator describe(const jit::Node* node) {
  const c10::Symbol kind = node->kind();
  const jit::Operator* found = node->maybeOperator();
  Operator called =
      found != nullptr && found->isC10Op()
          ? Operator(
                c10::Dispatcher::singleton().findSchema(found->schema().operator_name()).value())
          : Operator(name_of(node), node->maybeSchema(), nullptr);
  if (called.exclude(process_settings())) {
    return called;
  }
  if (kind == prim::PythonOp || kind == prim::CallMethod || kind == prim::CallFunction ||
      kind == prim::fork) {
    called.leave_out("it calls code that is not inlined");
  } else if (kind == prim::tolist) {
    called.leave_out("it reads a tensor's value on the host");
    called.has_effect = false;
  } else if (kind == prim::CreateObject && may_hold_anything(node->output()->type())) {
    called.leave_out(nullptr);
  } else if ((called.role == Role::Scalar || called.role == Role::Opaque) &&
             kind != prim::RaiseException && node->hasSideEffects()) {
    called.leave_out("it has a side effect");
    called.has_effect = true;
  } else if (called.name == "aten::index_put_.hacked_twin") {  // the dispatcher lacks its twin
    const auto twin = jit::findOperatorFor({"aten::index_put", "hacked_twin"});
    called.role = Role::Lowered;
    called.has_effect = false;
    called.meaning = {&aten::operators().entries().at("aten::index_put.hacked_twin"),
                      {0},
                      true,
                      twin->getOperation()};
  }
  return called;
}

void check_exclusions(const Settings& settings) {
  std::set<std::string> unknown = settings.exclude;
  for (const auto& each :
       unknown.empty() ? std::vector<std::shared_ptr<jit::Operator>>() : jit::getAllOperators()) {
    for (const std::string& name : spellings_of(each->schema().operator_name())) {
      unknown.erase(name);
    }
  }
  if (!unknown.empty()) {
    throw std::invalid_argument(
        str("JITFUSE_EXCLUDE has what is no operator's name: ", join(unknown)));
  }
}

bool enters(const jit::Node* node, std::string_view name) {
  const auto* type =
      node->kind() == c10::prim::Enter ? node->input()->type()->castRaw<c10::ClassType>() : nullptr;
  return type != nullptr && type->name() && type->name()->name() == name;
}

}  // namespace jitfuse::torchscript
