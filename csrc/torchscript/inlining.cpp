#include "torchscript/inlining.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/autocast.h>
#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/lower_grad_of.h>
#include <torch/csrc/jit/passes/remove_expands.h>
#include <torch/csrc/jit/passes/shape_analysis.h>

#include "torchscript/translate.h"

namespace jitfuse::torchscript {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;

bool is_number_or_text(const jit::Value* value) {
  return value->node()->kind() == prim::Constant && value->type()->containedTypes().empty();
}

jit::GraphFunction* callee_of(jit::Node* node) {
  if (node->kind() == prim::CallFunction) {
    return tryToGraphFunction(*node->input(0)->type()->expectRef<c10::FunctionType>().function());
  }
  const auto* owner = node->kind() == prim::CallMethod
                          ? node->input(0)->type()->castRaw<c10::ClassType>()
                          : nullptr;
  return owner != nullptr ? tryToGraphFunction(owner->getMethod(node->s(c10::attr::name)))
                          : nullptr;
}

/// PyTorch's own test overlooks that a value of the type `Any` may be `None`.
bool is_never_none(const jit::Value* value) {
  return value->mustNotBeNone() && !c10::NoneType::get()->isSubtypeOf(*value->type());
}

/// `x.dim() == 4 and False` is a branch whose sides agree, and what it guards is dead.
void fold_agreeing_sides(jit::Node* node) {
  for (size_t at = 0; node->kind() == prim::If && at < node->outputs().size(); ++at) {
    const auto one = jit::toIValue(node->blocks()[0]->outputs()[at]);
    if (one && one->isBool() && one == jit::toIValue(node->blocks()[1]->outputs()[at])) {
      node->output(at)->replaceAllUsesWith(node->owningGraph()->insertConstant(*one));
    }
  }
}

/// The tracer has made a 0-dim tensor of the number in `x * 2.0`, which would promote differently.
void restore_number(jit::Node* node) {
  static const std::set<std::string> names = {
      "aten::add.Tensor",      "aten::sub.Tensor",   "aten::mul.Tensor",      "aten::div.Tensor",
      "aten::div.Tensor_mode", "aten::floor_divide", "aten::remainder.Tensor"};
  if (node->inputs().size() < 2 || node->input(1)->node()->kind() != prim::Constant ||
      !node->kind().is_aten() || !names.contains(name_of(node))) {
    return;
  }
  const at::Tensor other = jit::toIValue(node->input(1))->toTensor();
  if (other.dim() == 0 && other.is_cpu() && !other.requires_grad() &&
      (other.scalar_type() == at::kDouble || other.scalar_type() == at::kLong)) {
    node->replaceInput(1, node->owningGraph()->insertConstant(other.item()));
  }
}

/// Whether `value` is a traced model's size, in a new tensor.
bool is_size_tensor(const jit::Value* value, int depth = 8) {
  static const std::set<c10::Symbol> arithmetic = {c10::aten::add, c10::aten::sub, c10::aten::mul,
                                                   c10::aten::floor_divide};
  const jit::Node* maker = value->node();
  const auto is_size = [&](const jit::Value* each) {
    return each->type()->kind() == c10::TypeKind::IntType || is_size_tensor(each, depth - 1);
  };
  return value->type()->kind() == c10::TypeKind::TensorType && depth > 0 &&
         (maker->kind() == prim::NumToTensor || arithmetic.contains(maker->kind())) &&
         std::ranges::all_of(maker->inputs(), is_size);
}

/// The tracer has made a write of `length += 1`. If nothing else can see that, it is an addition.
jit::Value* without_write(jit::Node* node) {
  static const std::map<c10::Symbol, c10::Symbol> twins = {{c10::aten::add_, c10::aten::add},
                                                           {c10::aten::sub_, c10::aten::sub},
                                                           {c10::aten::mul_, c10::aten::mul}};
  const auto twin = twins.find(node->kind());
  if (twin == twins.end() || !is_size_tensor(node->input(0)) ||
      node->input(0)->node()->owningBlock() != node->owningBlock() ||
      (node->input(1)->type()->kind() != c10::TypeKind::IntType &&
       !is_size_tensor(node->input(1)))) {
    return nullptr;
  }
  for (const jit::Use& use : node->input(0)->uses()) {
    const bool copies = use.user->kind() == c10::aten::Int ||
                        (use.user->outputs().size() == 1 && is_size_tensor(use.user->output()));
    if (use.user != node && !(copies && use.user->isBefore(node))) {
      return nullptr;
    }
  }
  jit::Graph& graph = *node->owningGraph();
  return graph.insertNode(graph.create(twin->second, node->inputs()))->copyMetadata(node)->output();
}

/// `_shape_as_tensor(x)[k]` is how a model keeps a size open for the tracer.
jit::Value* as_one_size(jit::Node* node) {
  if (node->kind() != c10::aten::select || name_of(node) != "aten::select.int" ||
      jit::constant_as<int64_t>(node->input(1)) != 0) {
    return nullptr;
  }
  jit::Node* shape = node->input(0)->node();
  if (shape->kind() != c10::aten::_shape_as_tensor || shape->output()->uses().size() != 1 ||
      shape->owningBlock() != node->owningBlock()) {
    return nullptr;
  }
  jit::Graph& graph = *node->owningGraph();
  jit::Value* sizes = graph.insert(c10::aten::size, {shape->input()});
  sizes->node()->copyMetadata(shape)->moveBefore(shape);
  jit::Value* size = graph.insert(c10::aten::__getitem__, {sizes, node->input(2)});
  size->node()->copyMetadata(node);
  return graph.insertNode(graph.createNumToTensor(size))->copyMetadata(node)->output();
}

/// What the outputs of `node` are, if that is known without running it.
std::optional<std::vector<jit::Value*>> known_outputs(jit::Node* node) {
  jit::Graph& graph = *node->owningGraph();
  const c10::Symbol kind = node->kind();
  if (kind == prim::If) {
    const auto condition = jit::constant_as<bool>(node->input());
    if (!condition) {
      return std::nullopt;
    }
    jit::Block* taken = node->blocks()[*condition ? 0 : 1];
    while (taken->nodes().begin() != taken->nodes().end()) {
      taken->nodes().front()->moveBefore(node);
    }
    return taken->outputs().vec();
  }
  if (jit::Value* sum = without_write(node)) {
    return std::vector{sum};
  }
  if (jit::Value* size = as_one_size(node)) {
    return std::vector{size};
  }
  if (kind == c10::aten::__is__ || kind == c10::aten::__isnot__) {
    const auto nones = std::ranges::count_if(node->inputs(), &jit::Value::mustBeNone);
    if (nones == 2 || (nones == 1 && std::ranges::any_of(node->inputs(), is_never_none))) {
      return std::vector{graph.insertConstant((nones == 2) == (kind == c10::aten::__is__))};
    }
  }
  if (kind == prim::unchecked_cast && node->input()->type()->isSubtypeOf(*node->output()->type())) {
    return std::vector{node->input()};
  }
  if (kind == prim::TupleUnpack && node->input()->node()->kind() == prim::TupleConstruct) {
    return node->input()->node()->inputs().vec();
  }
  if (node->outputs().size() == 1 && node->output()->type()->containedTypes().empty() &&
      !node->inputs().empty() && std::ranges::all_of(node->inputs(), is_number_or_text) &&
      describe(node).role == Role::Scalar) {
    if (const auto results = jit::runNodeIfInputsAreConstant(node)) {
      return std::vector{graph.insertConstant(results->at(0))};
    }
  }
  return std::nullopt;
}

bool is_dead(jit::Node* node) {
  const c10::Symbol kind = node->kind();
  const auto is_empty = [](jit::Block* b) { return b->nodes().begin() == b->nodes().end(); };
  return !node->hasUses() &&
         (kind == prim::Constant || kind == prim::GetAttr || kind == prim::ListConstruct ||
          kind == prim::TupleConstruct || kind == prim::unchecked_cast ||
          kind == prim::Uninitialized || kind == c10::aten::_shape_as_tensor ||
          (kind == prim::If && std::ranges::all_of(node->blocks(), is_empty)));
}

void sweep(jit::Block* block) {
  for (auto at = block->nodes().rbegin(); at != block->nodes().rend(); ++at) {
    std::ranges::for_each(at->blocks(), sweep);
    if (is_dead(*at)) {
      at.destroyCurrent();
    }
  }
}

class Inliner {
 public:
  std::shared_ptr<jit::Graph> flatten(jit::Graph& written) {
    std::shared_ptr<jit::Graph> graph = written.copy();
    jit::EraseShapeInformation(graph);
    simplify(graph->block());
    sweep(graph->block());
    return graph;
  }

  bool has_autocast_block() const { return has_autocast_block_; }

 private:
  /// What takes the place of a node is simplified in turn.
  void simplify(jit::Block* block) {
    for (jit::Node* node = *block->nodes().begin(); node != block->return_node();) {
      jit::Node* const before = node->prev();
      node = replace(node) ? before->next() : node->next();
    }
  }

  bool replace(jit::Node* node) {
    if (jit::GraphFunction* callee = callee_of(node)) {
      // Callees go first, since the lines of a call's stack are collected from the inside out.
      std::shared_ptr<jit::Graph>& body = bodies_[callee];
      body = body ? body : flatten(*callee->graph());
      if (node->kind() == prim::CallFunction) {
        node->removeInput(0);
      }
      jit::inlineCallTo(node, callee, body.get());
      return true;
    }
    const jit::WithInsertPoint here(node);
    restore_number(node);
    if (const auto known = known_outputs(node)) {
      for (size_t at = 0; at < known->size(); ++at) {
        node->output(at)->replaceAllUsesWith((*known)[at]);
      }
      node->destroy();
      return true;
    }
    std::ranges::for_each(node->blocks(), [&](jit::Block* inner) { simplify(inner); });
    fold_agreeing_sides(node);
    if (node->hasAttribute(c10::attr::Subgraph)) {
      node->g_(c10::attr::Subgraph, flatten(*node->g(c10::attr::Subgraph)));
    }
    has_autocast_block_ = has_autocast_block_ || enters(node, "autocast");
    return false;
  }

  std::map<jit::GraphFunction*, std::shared_ptr<jit::Graph>> bodies_;
  bool has_autocast_block_ = false;
};

/// What a manager's own `with` blocks bring in is met in turn.
void inline_managers(jit::Block* block, std::set<const jit::Node*>& done) {
  for (jit::Node* node = *block->nodes().begin(); node != block->return_node();) {
    const bool opens = node->kind() == prim::Enter;
    if ((!opens && node->kind() != prim::Exit) || !done.insert(node).second) {
      std::ranges::for_each(node->blocks(),
                            [&](jit::Block* inner) { inline_managers(inner, done); });
      node = node->next();
      continue;
    }
    jit::Graph& graph = *block->owningGraph();
    jit::Node* const before = node->prev();
    const jit::WithInsertPoint here(opens ? node : node->next());
    std::vector arguments{node->input()};
    while (!opens && arguments.size() < 4) {  // the error's type, value and traceback
      arguments.push_back(graph.insertConstant(IValue()));
    }
    const char* name = opens ? "__enter__" : "__exit__";
    jit::Function& method = node->input()->type()->expectRef<c10::ClassType>().getMethod(name);
    jit::Node* call =
        graph.insertNode(graph.create(prim::CallMethod, arguments))->copyMetadata(node);
    call->s_(c10::attr::name, name)->output()->setType(method.getSchema().returns().at(0).type());
    node->output()->replaceAllUsesWith(call->output());
    if (jit::GraphFunction* callee = tryToGraphFunction(method)) {
      jit::inlineCallTo(call, callee, Inliner().flatten(*callee->graph()).get());
    }
    node = before->next();
  }
}

}  // namespace

std::shared_ptr<jit::Graph> with_managers_inlined(jit::Graph& graph) {
  std::shared_ptr<jit::Graph> copy = graph.copy();
  std::set<const jit::Node*> done;
  inline_managers(copy->block(), done);
  return copy;
}

std::shared_ptr<jit::Graph> inlined(jit::Graph& written) {
  Inliner inliner;
  std::shared_ptr<jit::Graph> graph = inliner.flatten(written);
  jit::LowerGradOf(*graph);
  jit::RemoveExpands(graph);
  // Only this pass gives such a block a meaning. Autocast around the call is ATen's, as in eager.
  if (inliner.has_autocast_block()) {
    jit::Autocast(graph);
  }
  return graph;
}

}  // namespace jitfuse::torchscript
