#include "bytecode/operator.h"

#include "aten/table.h"
#include "support/text.h"

namespace jitfuse {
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

bool is_scalar_function(const c10::FunctionSchema& schema) {
  const auto plain = [](const std::vector<c10::Argument>& all) {
    return !all.empty() && std::ranges::all_of(all, is_plain_data, &c10::Argument::type);
  };
  return (schema.name().starts_with("aten::") || schema.name().starts_with("prim::")) &&
         !schema.is_mutable() && plain(schema.arguments()) && plain(schema.returns());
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

Meaning meaning_of(const std::string& name, const c10::FunctionSchema* schema) {
  const auto& entries = aten::operators().entries();
  const auto own = entries.find(name);
  Meaning meaning{own != entries.end() ? &own->second : nullptr};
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
  const std::string stem = without_in_place(schema->name());
  for (auto at = entries.lower_bound(stem); at != entries.end(); ++at) {
    const auto& [full, entry] = *at;
    if (full != stem && !full.starts_with(stem + '.')) {
      break;
    }
    const auto twin = c10::Dispatcher::singleton().findSchema(
        {stem, full.substr(std::min(stem.size() + 1, full.size()))});
    const auto type = [](const c10::Argument& each) -> const c10::Type& { return *each.type(); };
    if (twin && entry.role == aten::Entry::Role::Compute && !twin->schema().is_mutable() &&
        twin->schema().returns().size() == meaning.written.size() &&
        std::ranges::equal(twin->schema().arguments(), std::span(schema->arguments()).first(inputs),
                           std::equal_to<>(), type, type)) {
      return {&entry, meaning.written, meaning.in_place, Operator(*twin)};
    }
  }
  return {};
}

Role role_of(const Operator& called) {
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
  const auto found = named.find(called.name);
  return found != named.end()                                             ? found->second
         : called.meaning.entry != nullptr                                ? Role::Lowered
         : called.schema != nullptr && is_scalar_function(*called.schema) ? Role::Scalar
                                                                          : Role::Opaque;
}

}  // namespace

Operator::Operator(const c10::OperatorHandle& handle)
    : Operator(c10::toString(handle.operator_name()), &handle.schema(), nullptr) {
  this->handle = handle;
}

Operator::Operator(std::string name, const c10::FunctionSchema* schema, Operation operation)
    : name(std::move(name)),
      schema(schema),
      operation(std::move(operation)),
      meaning(meaning_of(this->name, schema)) {
  role = role_of(*this);
}

std::string without_in_place(const std::string& name) {
  constexpr std::string_view kAugmented = "aten::__i";
  if (name.ends_with("__")) {
    return name.starts_with(kAugmented) ? "aten::__" + name.substr(kAugmented.size()) : name;
  }
  return name.ends_with('_') ? name.substr(0, name.size() - 1) : name;
}

}  // namespace jitfuse
