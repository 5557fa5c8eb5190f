#pragma once

#include "bytecode/bytecode.h"
#include "eager/routines.h"
#include "ir/size_program.h"

namespace jitfuse {

using Register = ir::SizeProgram::Register;
using Registers = std::vector<int64_t>;
using Numbers = c10::SmallVector<int64_t, 8>;

inline Numbers gather(const std::vector<Register>& wanted, std::span<const int64_t> registers) {
  Numbers numbers;
  for (const Register each : wanted) {
    numbers.push_back(registers[each]);
  }
  return numbers;
}

/// What a plan does on the host. Steps read and write slots: the frame's, then the plan's own.
namespace step {

struct ExpectTensor {
  int slot;
  TensorKind kind;
};
/// Its address, then its sizes, then its strides.
struct ReadLayout {
  int slot;
  int first_symbol;
};
/// An int, or the two symbols of an `aten::Real`. With `from_tensor`, of a 0-dim CPU tensor,
/// which may also be the two parts of a complex number.
struct ReadNumber {
  int slot;
  int first_symbol;
  bool real;
  bool from_tensor;
};
/// Multiplies a size by a float, as `interpolate` does.
struct Scale {
  Register extent;
  Register factor;  ///< its bits
  int symbol;

  /// What is no size gives 0, which no plan with a result accepts.
  static int64_t of(int64_t extent, double factor) {
    const double product = static_cast<double>(extent) * factor;
    return 0 <= product && product < 0x1p53 ? static_cast<int64_t>(product) : 0;
  }
};
/// None, a bool, a string or a device.
struct ExpectValue {
  int slot;
  IValue value;
};
struct ExpectSameTensor {
  int slot;
  int other;
};
/// Of a contiguous CPU tensor.
struct ExpectBytes {
  int slot;
  std::string bytes;
};
/// That the tensors which the plan writes to own their memory, and overlap no other that it uses.
struct ExpectApart {
  struct Range {
    int slot;
    Register begin;
    Register end;
    bool written;
  };
  std::vector<Range> ranges;
};
/// That none of the `others` is the list or the object in `slot`.
struct ExpectDistinct {
  int slot;
  std::vector<int> others;
};
/// Whether autograd would take a write as a new history for this tensor alone.
struct ExpectRewritable {
  int slot;
  bool rewritable;
};
/// Whether it is a leaf without hooks.
struct ExpectBareLeaf {
  int slot;
  bool bare;
};
struct ExpectCurrentDevice {
  c10::Device device;
};
/// That no CUDA graph is being recorded, in which the host could not wait for the device.
struct ExpectNoCapture {
  c10::Device device;
  const char* awaited;  ///< in words
};
struct ExpectSettings {
  LibrarySettings settings;
};

struct Unpack {
  int slot;
  int first_result;
  size_t count;
};
/// The values of a dict that has these keys, in this order.
struct UnpackDict {
  int slot;
  int first_result;
  Stack keys;
};
struct ReadAttribute {
  int slot;
  int result;
  size_t attribute;
};
/// Runs a pure operator through ATen.
struct Replay {
  const Instruction* instruction;
  std::vector<int> arguments;
  int first_result;
};
struct MakeConstant {
  int result;
  IValue value;
};
struct MakeInt {
  int result;
  Register value;
};
struct MakeList {
  int result;
  std::vector<int> items;
  c10::TypePtr type;  ///< as for `make_container`
};
struct Allocate {
  int result;
  int buffer;  ///< -1 if no kernel writes it
  c10::ScalarType dtype;
  std::vector<Register> sizes;
  std::vector<Register> strides;
};
struct MakeView {
  int result;
  int base;
  std::vector<Register> sizes;
  std::vector<Register> strides;
  Register skip;
  bool untracked = false;  ///< as under `no_grad`
};
/// Advances the generator, and leaves a `RandomState` in two symbols and a slot.
struct Draw {
  int result;
  int buffer;
  int first_symbol;
  int64_t count;
  IValue zeros;  ///< for its tensor, where it has none
};
struct Append {
  int list;
  int item;
};
struct Refill {
  int container;
  std::vector<int> items;
};
struct RequireGradient {
  int slot;
};
struct SetAttribute {
  int owner;
  size_t attribute;
  int value;
};
struct BumpVersion {
  int slot;
  int64_t times;
};

/// Of a view that eager makes after the writes to its base, and the plan before their versions
/// move.
struct RenewView {
  int slot;
};

}  // namespace step

using Step = std::variant<
    step::ExpectTensor, step::ReadLayout, step::ReadNumber, step::Scale, step::ExpectValue,
    step::ExpectSameTensor, step::ExpectBytes, step::ExpectApart, step::ExpectDistinct,
    step::ExpectRewritable, step::ExpectBareLeaf, step::ExpectCurrentDevice, step::ExpectNoCapture,
    step::ExpectSettings, step::Unpack, step::UnpackDict, step::ReadAttribute, step::Replay,
    step::MakeConstant, step::MakeInt, step::MakeList, step::Allocate, step::MakeView, step::Append,
    step::Refill, step::RequireGradient, step::SetAttribute, step::BumpVersion, step::RenewView>;

}  // namespace jitfuse
