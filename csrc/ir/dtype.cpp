#include "ir/dtype.h"

#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <ostream>

#include "support/error.h"

namespace jitfuse::ir {
namespace {

template <class T>
constexpr DTypeInfo row(std::string_view name, std::string_view cuda_name, Category category) {
  return {name, cuda_name, category, sizeof(T), static_cast<double>(std::numeric_limits<T>::max())};
}

constexpr std::array kDTypes = {
    row<bool>("bool", "bool", Category::Bool),
    row<uint8_t>("u8", "unsigned char", Category::Unsigned),
    row<int8_t>("i8", "signed char", Category::Signed),
    row<uint16_t>("u16", "unsigned short", Category::Unsigned),
    row<int16_t>("i16", "short", Category::Signed),
    row<uint32_t>("u32", "unsigned", Category::Unsigned),
    row<int32_t>("i32", "int", Category::Signed),
    row<uint64_t>("u64", "unsigned long long", Category::Unsigned),
    row<int64_t>("i64", "long long", Category::Signed),
    DTypeInfo{"f16", "half", Category::Floating, 2, 65504.0},
    DTypeInfo{"bf16", "bfloat16", Category::Floating, 2, 0x1.fep127},
    row<float>("f32", "float", Category::Floating),
    row<double>("f64", "double", Category::Floating),
    DTypeInfo{"c64", "complex64", Category::Complex, 8, std::numeric_limits<float>::max()},
    DTypeInfo{"c128", "complex128", Category::Complex, 16, std::numeric_limits<double>::max()},
};

int64_t truncate(double real) {
  return std::abs(real) < 0x1p63 ? static_cast<int64_t>(real) : std::numeric_limits<int64_t>::min();
}

}  // namespace

const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }

std::ostream& operator<<(std::ostream& out, DType dtype) {
  return static_cast<size_t>(dtype) < std::size(kDTypes)
             ? out << info(dtype).name
             : out << "<invalid dtype " << static_cast<int>(dtype) << '>';
}

Number convert(Number number, DType dtype) {
  ensure(!is_reduced(dtype), "a constant cannot be of type ", dtype);
  if (dtype == DType::Bool) {
    return std::visit([](auto value) { return static_cast<int64_t>(value != 0); }, number);
  }
  if (dtype == DType::F32) {
    return std::visit([](auto value) -> double { return static_cast<float>(value); }, number);
  }
  if (dtype == DType::F64) {
    return std::visit([](auto value) { return static_cast<double>(value); }, number);
  }
  const double* real = std::get_if<double>(&number);
  const int spare_bits = 64 - 8 * bytes(dtype);
  const uint64_t top =
      static_cast<uint64_t>(real != nullptr ? truncate(*real) : std::get<int64_t>(number))
      << spare_bits;
  return info(dtype).category == Category::Signed ? static_cast<int64_t>(top) >> spare_bits
                                                  : static_cast<int64_t>(top >> spare_bits);
}

std::string to_string(Number number, DType dtype) {
  if (const int64_t* integer = std::get_if<int64_t>(&number)) {
    return dtype == DType::U64 ? str(static_cast<uint64_t>(*integer)) : str(*integer);
  }
  const double real = std::get<double>(number);
  std::array<char, 32> text{};
  char* const last = text.data() + text.size();
  return {text.data(), dtype == DType::F64
                           ? std::to_chars(text.data(), last, real).ptr
                           : std::to_chars(text.data(), last, static_cast<float>(real)).ptr};
}

}  // namespace jitfuse::ir
