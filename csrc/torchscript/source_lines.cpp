#include <ranges>

#include "eager/internals.h"
#include "torchscript/translate.h"

namespace jitfuse::torchscript {
namespace {

namespace jit = torch::jit;

SourceLine line_of(const jit::SourceRange& given) {
  const jit::SourceRange range =
      given.source() ? given.findSourceRangeThatGenerated().value_or(given) : given;
  const std::shared_ptr<jit::Source>& source = range.source();
  if (!source || range.start() >= source->size()) {
    return {};
  }
  const size_t index = source->lineno_for_offset(range.start());
  std::string all = source->text_str().str();
  const size_t begin =
      std::min(all.find_first_not_of(" \t", source->offset_for_line(index)), all.size());
  std::string text = all.substr(begin, all.find('\n', begin) - begin);
  const bool has_file = source->filename() && !source->filename()->empty();
  const auto first =
      static_cast<int64_t>(has_file ? std::max<size_t>(source->starting_line_no(), 1) : 1);
  return {has_file ? *source->filename() : "<string>", first + static_cast<int64_t>(index),
          std::move(text), std::move(all), first};
}

/// Where a node was written, and the calls that were inlined on the way to it.
class Place {
 public:
  explicit Place(const jit::Node* node) : own_(node->sourceRange()), stack_(node->callstack()) {}

  bool is_in_script() const {
    const SourceLine line = line_of(own_);
    return line.number > 0 && !is_builtin(line);
  }

  SourceLine users_line() const {
    std::vector<jit::SourceRange> ranges;
    for (const auto& call : stack_ ? (*stack_)->vec() : std::vector<jit::InlinedCallStackEntry>()) {
      ranges.push_back(std::get<jit::SourceRange>(call));
    }
    ranges.push_back(own_);
    for (const jit::SourceRange& range : std::views::reverse(ranges)) {
      if (SourceLine line = line_of(range); line.number > 0 && !is_pytorchs(line)) {
        return line;
      }
    }
    return line_of(own_);
  }

 private:
  jit::SourceRange own_;
  std::optional<jit::InlinedCallStackPtr> stack_;
};

}  // namespace

Locator locator_of(const jit::Node* node) {
  // `2 * x` is a function of TorchScript's own, and only its neighbours know the caller's line.
  constexpr size_t kMostNeighbours = 3;
  std::vector<Place> places{Place(node)};
  for (const jit::Node* user = node;
       places.size() < kMostNeighbours && !user->outputs().empty() && user->output(0)->hasUses();) {
    user = user->output(0)->uses()[0].user;
    places.emplace_back(user);
  }
  if (!node->inputs().empty()) {
    places.emplace_back(node->input(0)->node());
  }
  return std::make_shared<const std::function<SourceLine()>>([places = std::move(places)] {
    const auto found = std::ranges::find_if(places, &Place::is_in_script);
    return (found != places.end() ? *found : places[0]).users_line();
  });
}

}  // namespace jitfuse::torchscript
