#include "bytecode/operator.h"

#include "aten/table.h"
#include "support/text.h"

namespace jitfuse {
namespace {

/// `add_` gives `add`, and `__ior__` gives `__or__`. Other names stay.
std::string without_in_place(const std::string& name) {
  constexpr std::string_view kAugmented = "aten::__i";
  if (name.ends_with("__")) {
    return name.starts_with(kAugmented) ? "aten::__" + name.substr(kAugmented.size()) : name;
  }
  return name.ends_with('_') ? name.substr(0, name.size() - 1) : name;
}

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

bool holds_tensor(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::TensorType ||
         (type->kind() != c10::TypeKind::ClassType &&
          std::ranges::any_of(type->containedTypes(), holds_tensor));
}

/// Norms move their running statistics without saying so, and the others look past their elements.
bool does_more_than_its_schema(const c10::FunctionSchema& schema) {
  static const std::set<std::string> names = {
      "aten::as_strided_copy", "aten::as_strided_scatter", "aten::_reshape_alias_copy", "aten::set",
      "aten::resize",          "aten::resize_as"};
  return schema.argumentIndexWithName("running_mean") || names.contains(schema.name());
}

/// A schema cannot tell of hidden state. An author who has written a kernel for shapes, or has used
/// `torch.library.custom_op`, has promised that there is none. Collectives have both.
bool is_pure_function_of_tensors(const c10::OperatorHandle& handle) {
  const c10::FunctionSchema& schema = handle.schema();
  const auto is_new_tensor = [](const c10::Argument& each) {
    return each.alias_info() == nullptr &&
           (each.type()->kind() == c10::TypeKind::TensorType ||
            (each.type()->kind() == c10::TypeKind::ListType && holds_tensor(each.type())));
  };
  const bool is_promised = schema.name().starts_with("aten::") ||
                           handle.hasTag(at::Tag::pt2_compliant_tag) ||
                           handle.hasKernelForDispatchKey(c10::DispatchKey::Meta);
  return is_promised && !schema.is_mutable() && !does_more_than_its_schema(schema) &&
         !schema.returns().empty() && std::ranges::all_of(schema.returns(), is_new_tensor) &&
         std::ranges::any_of(schema.arguments(), holds_tensor, &c10::Argument::type) &&
         schema.aliasAnalysis() != c10::AliasAnalysisKind::CONSERVATIVE &&
         !handle.hasTag(at::Tag::nondeterministic_seeded) &&
         schema.name().find("c10d") == std::string::npos;
}

const char* obstacle_of(const c10::FunctionSchema& schema) {
  const auto has_tensors = [](const std::vector<c10::Argument>& all) {
    return std::ranges::any_of(all, holds_tensor, &c10::Argument::type);
  };
  const std::string& name = schema.name();
  if (!has_tensors(schema.arguments()) && !has_tensors(schema.returns())) {
    return nullptr;
  }
  return name.starts_with("aten::") || name.starts_with("prim::") ? "it has no lowering"
                                                                  : "it is a custom operator";
}

Role role_of(const Operator& called) {
  static const std::map<std::string, Role> named = [] {
    std::map<std::string, Role> roles;
    const auto assign = [&](Role role, std::string_view names) {
      for (const std::string& name : words(names)) {
        roles.emplace(name, role);
      }
    };
    assign(Role::Scalar,
           "aten::format prim::RaiseException prim::Uninitialized aten::is_scripting "
           "aten::has_torch_function");
    assign(Role::Construct, "prim::ListConstruct prim::TupleConstruct prim::CreateObject");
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
                                           "_set_item. keys. values. items. get. get.default_ "
                                           "update. setdefault. clear. popitem. Delete.Dict_ "
                                           "pop.Dict_ pop.Dict_default_ dict.Dict_")) {
        roles.emplace(str("aten::", stem, key), Role::Dictionary);
      }
    }
    assign(Role::Number,
           "aten::Int.Tensor aten::Float.Tensor aten::IntImplicit aten::FloatImplicit "
           "aten::ScalarImplicit aten::item aten::Bool.Tensor aten::is_nonzero");
    assign(Role::Mode,
           "aten::is_grad_enabled aten::set_grad_enabled aten::is_autocast_enabled "
           "aten::is_autocast_cpu_enabled aten::get_autocast_dtype");
    assign(Role::Gradient, "aten::requires_grad_ aten::grad");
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
  if (role == Role::Opaque && is_pure_function_of_tensors(handle)) {
    role = Role::Foreign;
    has_effect = false;
    meaning.entry = &aten::foreign_entry();
  }
}

Operator::Operator(std::string name, const c10::FunctionSchema* schema, Operation operation)
    : name(std::move(name)),
      schema(schema),
      operation(std::move(operation)),
      meaning(meaning_of(this->name, schema)) {
  role = role_of(*this);
  if (role == Role::Number) {
    obstacle = "it reads a tensor's value on the host";
  } else if (this->name == "aten::grad") {
    obstacle = "what it differentiates has begun before this plan";
  } else if (role == Role::Opaque) {
    obstacle = schema != nullptr ? obstacle_of(*schema) : nullptr;
    has_effect =
        !this->name.starts_with("aten::") || schema == nullptr || schema->returns().empty();
  }
}

bool Operator::computes() const {
  return role == Role::Lowered && meaning.entry->role == aten::Entry::Role::Compute;
}

bool Operator::is_view() const {
  return role == Role::Lowered && meaning.entry->role == aten::Entry::Role::View;
}

void Operator::leave_out(const char* reason) {
  role = Role::Opaque;
  obstacle = reason;
}

bool Operator::exclude(const Settings& settings) {
  const bool is_named =
      !settings.exclude.empty() && schema != nullptr && role != Role::Scalar &&
      std::ranges::any_of(spellings_of(schema->operator_name()),
                          [&](const std::string& each) { return settings.exclude.contains(each); });
  if (is_named) {
    leave_out("JITFUSE_EXCLUDE names it");
  }
  return is_named;
}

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

}  // namespace jitfuse
