#include "torchscript/capture.h"

#include <torch/csrc/jit/frontend/error_report.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/jit_log.h>
#include <torch/csrc/jit/passes/tensorexpr_fuser.h>
#include <torch/csrc/jit/runtime/custom_operator.h>

#include "aten/table.h"
#include "plan/observer.h"
#include "region/region.h"
#include "support/counters.h"
#include "support/debug_stream.h"
#include "torchscript/backend.h"
#include "torchscript/reproducer.h"
#include "torchscript/translate.h"

namespace jitfuse::torchscript {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;

c10::Symbol region_symbol() {
  static const c10::Symbol symbol = [] {
    const auto name = c10::Symbol::fromQualString("jitfuse::Region");
    // Anything less than CONSERVATIVE lets dead-code elimination remove a region's assertions.
    jit::registerOperator(jit::Operator(
        name,
        [](const jit::Node* node) -> jit::Operation {
          const auto graph = node->g(c10::attr::Subgraph)->copy();
          const auto region =
              make_region(translate(graph), {}, std::bind_front(write_reproducer, graph));
          return [region](Stack& stack) { region(stack, state()); };
        },
        c10::AliasAnalysisKind::CONSERVATIVE));
    return name;
  }();
  return symbol;
}

/// Whether `test` is true of `node` or of any node inside it.
template <class Test>
bool any_within(const jit::Node* node, const Test& test) {
  for (const jit::Block* block : node->blocks()) {
    for (const jit::Node* inner : block->nodes()) {
      if (any_within(inner, test)) {
        return true;
      }
    }
  }
  return test(node);
}

bool is_constant(const jit::Node* node) {
  return node->kind() == prim::Constant && jit::toIValue(node->output()).has_value();
}

/// All that JITFUSE_EXCLUDE may call an operator.
std::vector<std::string> spellings_of(const c10::OperatorName& name) {
  std::vector<std::string> all;
  for (const std::string& stem : {name.name, without_in_place(name.name)}) {
    for (const std::string& full : {stem, str(stem, '.', name.overload_name)}) {
      all.push_back(lower_case(full));
      all.push_back(lower_case(full.substr(full.rfind(':') + 1)));
    }
  }
  return all;
}

bool is_excluded(const jit::Node* node) {
  const Settings::Names& excluded = process_settings().exclude;
  const c10::FunctionSchema* schema = excluded.empty() ? nullptr : node->maybeSchema();
  return schema != nullptr && describe(node).role != Role::Scalar &&
         std::ranges::any_of(spellings_of(schema->operator_name()),
                             [&](const std::string& name) { return excluded.contains(name); });
}

bool is_foreign(const jit::Node* node) {
  const c10::Symbol kind = node->kind();
  return kind != prim::If && kind != prim::Loop && kind != prim::ConstantChunk &&
         kind != prim::unchecked_cast && !is_constant(node) &&
         (describe(node).role == Role::Opaque || is_excluded(node));
}

bool holds_tensor(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::TensorType ||
         (type->kind() != c10::TypeKind::ClassType &&
          std::ranges::any_of(type->containedTypes(), holds_tensor));
}

const char* why_foreign(const jit::Node* node) {
  const auto has_tensors = [](at::ArrayRef<const jit::Value*> values) {
    return std::ranges::any_of(values, holds_tensor, &jit::Value::type);
  };
  const c10::Symbol kind = node->kind();
  const c10::FunctionSchema* schema = node->maybeSchema();
  if (is_excluded(node)) {
    return "JITFUSE_EXCLUDE names it";
  }
  if (kind == prim::PythonOp || kind == prim::CallMethod || kind == prim::CallFunction ||
      kind == prim::fork) {
    return "it calls code that is not inlined";
  }
  if (node->hasSideEffects()) {
    return "it has a side effect";
  }
  if (!has_tensors(node->inputs()) && !has_tensors(node->outputs())) {
    return nullptr;
  }
  if (kind == c10::aten::item || kind == c10::aten::Bool || kind == prim::tolist) {
    return "it reads a tensor's value on the host";
  }
  return schema != nullptr && !kind.is_aten() && !kind.is_prim() ? "it is a custom operator"
                                                                 : "it has no lowering";
}

void leave_out(const jit::Node* node, const char* reason) {
  if (reason == nullptr) {
    return;
  }
  dump(process_settings(), Dump::segments, "a graph", [&] {
    return str(name_of(node), " stays outside, because ", reason, "\n  at ",
               locate(locator_of(node)));
  });
  if (const auto& observer = Observer::current()) {
    observer->left_out(name_of(node), locator_of(node), reason);
  }
}

bool computes(const jit::Node* node) {
  const aten::Entry* entry = describe(node).meaning.entry;
  return entry != nullptr && entry->role == aten::Entry::Role::Compute;
}

/// A traced or frozen graph has one node for `chunk` and its unpacking. This makes two again.
void undo_constant_chunks(jit::Block* block) {
  for (auto at = block->nodes().begin(); at != block->nodes().end(); ++at) {
    for (jit::Block* inner : at->blocks()) {
      undo_constant_chunks(inner);
    }
    if (at->kind() != prim::ConstantChunk) {
      continue;
    }
    jit::Graph& graph = *block->owningGraph();
    const jit::WithInsertPoint here(*at);
    jit::Value* list = graph.insert(c10::aten::chunk,
                                    {at->input(), at->i(c10::attr::chunks), at->i(c10::attr::dim)});
    jit::Node* unpack = graph.insertNode(graph.createListUnpack(list, at->outputs().size()));
    list->node()->copyMetadata(*at);
    at->replaceAllUsesWith(unpack->copyMetadata(*at));
    at.destroyCurrent();
  }
}

void wrap(const std::vector<jit::Node*>& run) {
  jit::Graph& outer = *run[0]->owningGraph();
  const jit::Block* block = run[0]->owningBlock();
  const auto inner = std::make_shared<jit::Graph>();
  jit::Node* region = outer.create(region_symbol(), 0)->insertAfter(run.back());

  std::unordered_map<jit::Value*, jit::Value*> copies;
  const std::function<jit::Value*(jit::Value*)> copy_of = [&](jit::Value* value) {
    jit::Value*& copy = copies[value];
    if (copy == nullptr && is_constant(value->node())) {
      copy = inner->prependNode(inner->createClone(value->node(), copy_of))->output();
    } else if (copy == nullptr) {
      copy = inner->addInput()->copyMetadata(value);
      region->addInput(value);
    }
    return copy;
  };
  for (jit::Node* node : run) {
    jit::Node* clone = inner->appendNode(inner->createClone(node, copy_of));
    for (size_t at = 0; at < node->outputs().size(); ++at) {
      copies[node->output(at)] = clone->output(at);
    }
  }

  const std::unordered_set<const jit::Node*> members(run.begin(), run.end());
  const auto is_outside = [&](const jit::Use& use) {
    const jit::Node* user = use.user;
    while (user->owningBlock() != block) {
      user = user->owningBlock()->owningNode();
    }
    return !members.contains(user);
  };
  for (jit::Node* node : run) {
    for (jit::Value* output : node->outputs()) {
      if (std::any_of(output->uses().begin(), output->uses().end(), is_outside)) {
        inner->registerOutput(copies.at(output));
        output->replaceAllUsesWith(region->addOutput()->setType(output->type()));
      }
    }
  }
  for (auto node = run.rbegin(); node != run.rend(); ++node) {
    (*node)->destroy();
  }
  undo_constant_chunks(inner->block());
  region->g_(c10::attr::Subgraph, inner);
  count(Counter::regions);
}

void capture(jit::Block* block) {
  std::vector<std::vector<jit::Node*>> runs(1);
  for (jit::Node* node : block->nodes()) {
    if (node->kind() == prim::Constant) {
      continue;
    }
    if (!any_within(node, is_foreign)) {
      runs.back().push_back(node);
      continue;
    }
    if (is_foreign(node)) {
      leave_out(node, why_foreign(node));
    }
    runs.emplace_back();
    for (jit::Block* inner : node->blocks()) {
      capture(inner);
    }
    // A forked function has an executor of its own, to whose passes a region is opaque.
    if (node->kind() == prim::fork || node->kind() == prim::awaitable) {
      capture(node->g(c10::attr::Subgraph)->block());
    }
  }
  for (const std::vector<jit::Node*>& run : runs) {
    if (std::ranges::any_of(run, [](auto* node) { return any_within(node, computes); })) {
      wrap(run);
      continue;
    }
    for (const jit::Node* node : run) {
      any_within(node, [](const jit::Node* inner) {
        const aten::Entry* entry = describe(inner).meaning.entry;
        if (entry != nullptr && entry->role == aten::Entry::Role::View) {
          leave_out(inner, "it is a view, and nothing beside it needs a kernel");
        }
        return false;
      });
    }
  }
}

void check_block(jit::Block* block, bool is_strict) {
  const jit::Value* manager = nullptr;
  for (jit::Node* node : block->nodes()) {
    if (manager == nullptr && enters(node, "strict_fusion")) {
      manager = node->input();
    } else if (node->kind() == prim::Exit && node->input() == manager) {
      manager = nullptr;
    } else if ((is_strict || manager != nullptr) && node->kind().is_aten() && is_foreign(node) &&
               why_foreign(node) != nullptr && !jit::tensorexpr::isSupported(node)) {
      // NOLINTNEXTLINE(bugprone-exception-copy-constructor-throws): PyTorch's own error
      throw jit::ErrorReport(node->sourceRange())
          << "Found unfused operators: " << name_of(node) << ", because " << why_foreign(node);
    }
    for (jit::Block* inner : node->blocks()) {
      check_block(inner, is_strict || manager != nullptr);
    }
  }
}

}  // namespace

void capture_regions(jit::Graph& graph) {
  GRAPH_DUMP("Before capturing regions:", graph.shared_from_this());
  capture(graph.block());
  GRAPH_DUMP("After capturing regions:", graph.shared_from_this());
}

void check_strict_fusion(jit::Graph& captured) { check_block(captured.block(), false); }

void check_exclusions() {
  std::set<std::string> unknown = process_settings().exclude;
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

}  // namespace jitfuse::torchscript
