#include "script/roles.h"

#include <torch/csrc/jit/ir/ir.h>

#include <map>
#include <ranges>

#include "aten/table.h"
#include "support/debugging.h"
#include "support/text.h"

namespace jitfuse::script {

namespace jit = torch::jit;

namespace {

bool is_plain_data(const c10::TypePtr& type) {
  switch (type->kind()) {
    case c10::TypeKind::IntType:
    case c10::TypeKind::FloatType:
    case c10::TypeKind::BoolType:
    case c10::TypeKind::NumberType:
    case c10::TypeKind::StringType:
    case c10::TypeKind::DeviceObjType:
      return true;
    case c10::TypeKind::ListType:
    case c10::TypeKind::OptionalType:
      return is_plain_data(type->containedType(0));
    default:
      return false;
  }
}

bool is_scalar_function(const jit::Node* node) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  const auto plain = [](const std::vector<c10::Argument>& all) {
    return !all.empty() && std::all_of(all.begin(), all.end(), [](const c10::Argument& each) {
      return is_plain_data(each.type());
    });
  };
  return schema != nullptr && (node->kind().is_aten() || node->kind().is_prim()) &&
         !schema->is_mutable() && !node->hasSideEffects() && plain(schema->arguments()) &&
         plain(schema->returns());
}

const aten::Entry* find_entry(const std::string& name) {
  const auto& entries = aten::operators().entries();
  const auto found = entries.find(name);
  return found != entries.end() ? &found->second : nullptr;
}

/// `add_` gives `add`, and `__ior__` gives `__or__`. Other names stay.
std::string without_in_place(const std::string& name) {
  constexpr std::string_view kAugmented = "aten::__i";
  if (name.ends_with("__")) {
    return name.starts_with(kAugmented) ? "aten::__" + name.substr(kAugmented.size()) : name;
  }
  return name.ends_with('_') ? name.substr(0, name.size() - 1) : name;
}

/// The arguments that an in-place operator or an `out=` form writes to.
std::vector<size_t> written_by(const c10::FunctionSchema& schema) {
  std::vector<size_t> written;
  for (size_t at = 0; at < schema.arguments().size(); ++at) {
    const c10::Argument& argument = schema.arguments()[at];
    if (argument.alias_info() == nullptr || !argument.alias_info()->isWrite()) {
      continue;
    }
    if (argument.type()->kind() != c10::TypeKind::TensorType || (at > 0 && !argument.is_out())) {
      return {};
    }
    written.push_back(at);
  }
  return written.size() == schema.returns().size() ? written : std::vector<size_t>();
}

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

bool is_pytorchs(const SourceLine& line) {
  return line.number == 0 || line.file.find("/torch/nn/") != std::string::npos ||
         line.file.ends_with("/torch/functional.py");
}

/// Where a node was written, and the calls that were inlined on the way to it.
class Place {
 public:
  explicit Place(const jit::Node* node) : own_(node->sourceRange()), stack_(node->callstack()) {}

  bool is_in_script() const {
    const SourceLine line = line_of(own_);
    return line.number > 0 && !line.function.starts_with("\ndef mul(a : ");
  }

  SourceLine users_line() const {
    std::vector<jit::SourceRange> ranges;
    for (const auto& call : stack_ ? (*stack_)->vec() : std::vector<jit::InlinedCallStackEntry>()) {
      ranges.push_back(std::get<jit::SourceRange>(call));
    }
    ranges.push_back(own_);
    for (const jit::SourceRange& range : std::views::reverse(ranges)) {
      if (SourceLine line = line_of(range); !is_pytorchs(line)) {
        return line;
      }
    }
    return line_of(own_);
  }

 private:
  jit::SourceRange own_;
  std::optional<jit::InlinedCallStackPtr> stack_;
};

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

}  // namespace

Locator locator_of(const jit::Node* node) {
  // `2 * x` is a function of TorchScript's own, which leaves no trace of its caller. Its neighbours
  // do.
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

bool enters(const jit::Node* node, std::string_view name) {
  const auto* type =
      node->kind() == c10::prim::Enter ? node->input()->type()->castRaw<c10::ClassType>() : nullptr;
  return type != nullptr && type->name() && type->name()->name() == name;
}

bool is_excluded(const jit::Node* node) {
  const std::set<std::string>& excluded = debugging().excluded;
  const c10::FunctionSchema* schema = excluded.empty() ? nullptr : node->maybeSchema();
  return schema != nullptr && !is_scalar_function(node) &&
         std::ranges::any_of(spellings_of(schema->operator_name()),
                             [&](const std::string& name) { return excluded.contains(name); });
}

void check_exclusions() {
  std::set<std::string> unknown = debugging().excluded;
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

std::string name_of(const jit::Node* node) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  return schema != nullptr ? c10::toString(schema->operator_name()) : node->kind().toQualString();
}

Meaning meaning_of(const jit::Node* node) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  Meaning meaning{find_entry(name_of(node))};
  if (schema == nullptr || !schema->is_mutable()) {
    return meaning;
  }
  meaning.written = written_by(*schema);
  if (meaning.written.empty()) {
    return {};
  }
  meaning.in_place = !schema->arguments()[meaning.written[0]].is_out();
  if (meaning.entry != nullptr) {
    return meaning;
  }
  const size_t inputs =
      schema->arguments().size() - (meaning.in_place ? 0 : meaning.written.size());
  for (const auto& functional :
       jit::getAllOperatorsFor(c10::Symbol::fromQualString(without_in_place(schema->name())))) {
    const c10::FunctionSchema& other = functional->schema();
    const aten::Entry* entry = find_entry(c10::toString(other.operator_name()));
    if (entry != nullptr && entry->role == aten::Entry::Role::Compute && !other.is_mutable() &&
        other.returns().size() == meaning.written.size() && other.arguments().size() == inputs &&
        std::equal(other.arguments().begin(), other.arguments().end(), schema->arguments().begin(),
                   [](const c10::Argument& a, const c10::Argument& b) {
                     return *a.type() == *b.type();
                   })) {
      meaning.entry = entry;
      meaning.functional = [operation = functional->getOperation()](Stack& stack) mutable {
        operation(stack);
      };
      return meaning;
    }
  }
  return {};
}

std::optional<Role> role_of(const jit::Node* node) {
  static const std::map<std::string, Role> named = [] {
    std::map<std::string, Role> roles;
    const auto assign = [&](Role role, std::string_view names) {
      for (const std::string& name : words(names)) {
        roles.emplace(name, role);
      }
    };
    assign(Role::Scalar, "aten::format prim::RaiseException prim::Uninitialized");
    assign(Role::Construct, "prim::ListConstruct prim::TupleConstruct");
    assign(Role::Unpack, "prim::ListUnpack prim::TupleUnpack");
    assign(Role::Attribute, "prim::GetAttr");
    assign(Role::SetAttribute, "prim::SetAttr");
    assign(Role::Forward, "prim::unchecked_cast");
    assign(Role::Container,
           "prim::TupleIndex aten::__getitem__.t aten::select.t aten::len.t aten::slice.t "
           "aten::list.t aten::copy.t aten::add.t aten::mul.left_t aten::mul.right_ aten::append.t "
           "aten::extend.t aten::insert.t aten::pop.t aten::reverse.t aten::clear.t "
           "aten::_set_item.t aten::add_.t aten::Delete.t");
    assign(Role::Inspect, "aten::__is__ aten::__isnot__ prim::isinstance");
    assign(Role::Dictionary, "prim::DictConstruct aten::dict");
    for (const std::string key : {"str", "int"}) {
      for (const std::string& stem : words("__getitem__.Dict_ len.Dict_ copy.Dict_ __contains__. "
                                           "_set_item. keys. values. items. get. get.default_")) {
        roles.emplace(str("aten::", stem, key), Role::Dictionary);
      }
    }
    assign(Role::Number,
           "aten::Int.Tensor aten::Float.Tensor aten::IntImplicit aten::FloatImplicit "
           "aten::ScalarImplicit");
    return roles;
  }();
  if (const auto found = named.find(name_of(node)); found != named.end()) {
    return found->second;
  }
  if (meaning_of(node).entry != nullptr) {
    return Role::Lowered;
  }
  return is_scalar_function(node) ? std::optional(Role::Scalar) : std::nullopt;
}

}  // namespace jitfuse::script
