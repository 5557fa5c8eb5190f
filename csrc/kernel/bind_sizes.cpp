#include "kernel/bind_sizes.h"

#include <algorithm>

namespace jitfuse::kernel {
namespace {

using ir::Atom;

class Binder {
 public:
  explicit Binder(Kernel& kernel) : kernel_(kernel) {}

  /// `named` holds the divisions that enclosing blocks have made.
  Block run(Block block, std::map<Atom, Size> named) {
    Block result;
    for (Statement& statement : block) {
      for (Size* index : indices_of(statement)) {
        *index = bind(*index, named, result);
      }
      for (Block* inner : blocks_of(statement)) {
        *inner = run(std::move(*inner), named);
      }
      result.push_back(std::move(statement));
    }
    return result;
  }

 private:
  static Size plain(Name name) { return Size::variable(name, 0); }

  Size parameter(const Size& value, Kind kind) {
    const auto [place, fresh] = parameters_.try_emplace({kind, value});
    if (fresh) {
      place->second =
          kernel_.declare(kind == Kind::Divisor ? "divisor" : "size", kind, kernel_.index_type);
      kernel_.parameters.push_back({place->second, -1, value});
    }
    return plain(place->second);
  }

  Size bind(const Size& index, std::map<Atom, Size>& named, Block& block) {
    Size sum;
    for (const ir::Term& term : index.terms()) {
      // 32-bit indices wrap, so only the low bits of a coefficient count.
      Size value = kernel_.index_type == DType::U32 ? static_cast<int32_t>(term.coefficient)
                                                    : term.coefficient;
      Size on_host = 1;
      for (const Atom& factor : term.factors) {
        if (factor->on_device) {
          value = value * bind(factor, named, block);
        } else {
          on_host = on_host * Size(factor);
        }
      }
      sum = sum + (on_host == 1 ? value : value * parameter(on_host, Kind::Value));
    }
    return sum;
  }

  Size bind(const Atom& atom, std::map<Atom, Size>& named, Block& block) {
    if (atom->kind == Atom::Kind::Variable) {
      return plain(atom->id);
    }
    if (const auto found = named.find(atom); found != named.end()) {
      return found->second;
    }
    const Size dividend = bind(atom->operand, named, block);
    const bool limits = atom->kind == Atom::Kind::Minimum;
    const Size divisor = limits || atom->bound.constant() ? bind(atom->bound, named, block)
                                                          : parameter(atom->bound, Kind::Divisor);
    const Name name = kernel_.declare(limits                               ? "clamped"
                                      : atom->kind == Atom::Kind::Quotient ? "quotient"
                                                                           : "remainder",
                                      Kind::Value, kernel_.index_type);
    block.emplace_back(
        Define{name, Size(Atom({.kind = atom->kind, .operand = dividend, .bound = divisor}))});
    return named[atom] = plain(name);
  }

  Kernel& kernel_;
  std::map<std::pair<Kind, Size>, Name> parameters_;
};

}  // namespace

Kernel bind_sizes(Kernel kernel) {
  kernel.body = Binder(kernel).run(std::move(kernel.body), {});
  const auto place = [&](const Parameter& parameter) {
    return std::pair(parameter.buffer < 0, kernel[parameter.name].kind);
  };
  std::ranges::stable_sort(kernel.parameters, [&](const Parameter& a, const Parameter& b) {
    return place(a) < place(b);
  });
  return kernel;
}

}  // namespace jitfuse::kernel
