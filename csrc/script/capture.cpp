#include "script/capture.h"

#include <torch/csrc/jit/frontend/error_report.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/jit_log.h>
#include <torch/csrc/jit/passes/tensorexpr_fuser.h>
#include <torch/csrc/jit/runtime/custom_operator.h>

#include "aten/table.h"
#include "script/region.h"
#include "script/witness.h"
#include "support/counters.h"
#include "support/debug_stream.h"

namespace jitfuse::script {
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
          return make_region(node->g(c10::attr::Subgraph)->copy(), node->inputs().size());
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

bool is_foreign(const jit::Node* node) {
  const c10::Symbol kind = node->kind();
  return kind != prim::If && kind != prim::Loop && kind != prim::ConstantChunk &&
         !is_constant(node) && (!role_of(node) || is_excluded(node));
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
  dump(Dump::segments, "a graph", [&] {
    return str(name_of(node), " stays outside, because ", reason, "\n  at ",
               locate(locator_of(node)));
  });
  if (const auto& witness = Witness::current()) {
    witness->left_out(name_of(node), locator_of(node), reason);
  }
}

bool computes(const jit::Node* node) {
  const aten::Entry* entry = meaning_of(node).entry;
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
  if (run.size() == 1) {
    region->copyMetadata(run[0]);
  }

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
    if (std::any_of(run.begin(), run.end(),
                    [](auto* node) { return any_within(node, computes); })) {
      wrap(run);
      continue;
    }
    for (const jit::Node* node : run) {
      any_within(node, [](const jit::Node* inner) {
        const aten::Entry* entry = meaning_of(inner).entry;
        if (entry != nullptr && entry->role == aten::Entry::Role::View) {
          leave_out(inner, "it is a view, and nothing beside it needs a kernel");
        }
        return false;
      });
    }
  }
}

void check_strict_fusion(jit::Block* block, bool is_strict) {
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
      check_strict_fusion(inner, is_strict || manager != nullptr);
    }
  }
}

}  // namespace

void capture_regions(jit::Graph& graph) {
  GRAPH_DUMP("Before capturing regions:", graph.shared_from_this());
  capture(graph.block());
  GRAPH_DUMP("After capturing regions:", graph.shared_from_this());
}

void check_strict_fusion(jit::Graph& captured) { check_strict_fusion(captured.block(), false); }

}  // namespace jitfuse::script
