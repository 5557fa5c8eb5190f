#include "torchscript/capture.h"

#include <torch/csrc/jit/frontend/error_report.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/jit_log.h>
#include <torch/csrc/jit/passes/tensorexpr_fuser.h>
#include <torch/csrc/jit/runtime/custom_operator.h>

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
              make_region(translate(*graph), {}, std::bind_front(write_reproducer, graph));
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

/// Whether it may suspend TorchScript's interpreter, or has code that another executor runs.
bool needs_torchscript(const jit::Node* node) {
  static const std::set<c10::Symbol> kinds = {
      c10::aten::wait,  prim::awaitable_wait, prim::rpc_async, prim::rpc_sync,
      prim::rpc_remote, prim::CallFunction,   prim::Closure};
  const c10::Symbol kind = node->kind();
  return kinds.contains(kind) || node->hasAttribute(c10::attr::Subgraph) ||
         (kind == prim::Constant && !is_constant(node)) ||
         (kind == prim::CallMethod && node->input(0)->type()->kind() != c10::TypeKind::ClassType) ||
         (!node->blocks().empty() && kind != prim::If && kind != prim::Loop);
}

/// The nodes of `block` that no region can hold. A `with` block is in one region, or in none.
std::set<const jit::Node*> outsiders_of(const jit::Block* block) {
  std::set<const jit::Node*> outsiders;
  std::vector<const jit::Node*> open;
  for (const jit::Node* node : block->nodes()) {
    if (node->kind() == prim::Enter) {
      open.push_back(node);
    } else if (node->kind() == prim::Exit) {
      if (outsiders.contains(open.back())) {
        outsiders.insert(node);
      }
      open.pop_back();
    } else if (node->kind() != prim::Constant && any_within(node, needs_torchscript)) {
      outsiders.insert(node);
      outsiders.insert(open.begin(), open.end());
    }
  }
  return outsiders;
}

/// Why it runs by itself, if that is of interest.
const char* obstacle_to(const jit::Node* node) {
  const bool is_structure = !node->blocks().empty() || node->kind() == prim::Constant ||
                            node->kind() == prim::Enter || node->kind() == prim::Exit;
  const Operator called = describe(node);
  return is_structure || !called.is_unlowered() ? nullptr : called.obstacle;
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

bool computes(const jit::Node* node) { return describe(node).computes(); }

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
  const std::set<const jit::Node*> outsiders = outsiders_of(block);
  std::vector<std::vector<jit::Node*>> runs(1);
  for (jit::Node* node : block->nodes()) {
    if (node->kind() == prim::Constant) {
      continue;
    }
    if (!outsiders.contains(node)) {
      runs.back().push_back(node);
      continue;
    }
    leave_out(node, obstacle_to(node));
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
        leave_out(inner, describe(inner).is_view() ? kOnlyAView : obstacle_to(inner));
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
    } else if ((is_strict || manager != nullptr) && node->kind().is_aten() &&
               obstacle_to(node) != nullptr && !jit::tensorexpr::isSupported(node)) {
      // NOLINTNEXTLINE(bugprone-exception-copy-constructor-throws): PyTorch's own error
      throw jit::ErrorReport(node->sourceRange())
          << "Found unfused operators: " << name_of(node) << ", because " << obstacle_to(node);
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

void check_strict_fusion(jit::Graph& graph) { check_block(graph.block(), false); }

}  // namespace jitfuse::torchscript
