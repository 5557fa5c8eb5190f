// Determinants, inverses and linear systems of up to three unknowns, by cofactors in float64.

#include <cfloat>

#include "aten/reshaping.h"
#include "aten/statistics.h"
#include "aten/table.h"
#include "ir/library.h"

namespace jitfuse::aten {
namespace {

constexpr int64_t kLargest = 3;

class SmallMatrix {
 public:
  explicit SmallMatrix(Call& call) : guards_(call.guards()) {
    const Shape& sizes = call.tensor(0)->sizes;
    supported_if(is_floating(call.dtype()) && !call.tensor(0)->observed.empty() &&
                     !guards_.less(kLargest, sizes.back()),
                 "its matrices are empty, or larger than 3 by 3");
    size_ = static_cast<int>(guards_.pin(sizes.back()));
    guards_.pin(sizes[sizes.size() - 2]);
    whole_ = cast(call.elements(0), DType::F64);
    rows_ = call.tensor(0)->rank() - 2;
  }

  /// With both of the matrix's axes, as all these values have.
  Value determinant() const {
    Value total = at(0, 0) * cofactor(0, 0);
    for (int column = 1; column < size_; ++column) {
      total = total + at(0, column) * cofactor(0, column);
    }
    return total;
  }

  Value inverse() const {
    const Value divisor = determinant();
    std::vector<Value> rows;
    for (int row = 0; row < size_; ++row) {
      std::vector<Value> items;
      for (int column = 0; column < size_; ++column) {
        items.push_back(cofactor(column, row) / divisor);
      }
      rows.push_back(joined(items, rows_ + 1, DType::F64, guards_));
    }
    return joined(rows, rows_, DType::F64, guards_);
  }

  /// Eager raises for a singular matrix, and waits for the device to find out. Cofactors lose more
  /// digits than its pivots do, so a matrix of float64 must be far from singular.
  void require_regular(Call& call) const {
    constexpr double kLeastVolume = 1e-4;  // of rows of unit length
    const Size singular = call.read_count(call.tensor(0), Question::Singular, [&] {
      const Value size = abs(detach(determinant()));
      const Value lengths = vector_norm(detach(whole_), {rows_ + 1}, 2);
      const Value least =
          call.dtype() == DType::F64
              ? max(reduce(Op::Prod, lengths, std::array{rows_}) * kLeastVolume, DBL_MIN)
              : size.like(0.0);
      return reshaped(total(flattened(~((size > least) & (size < HUGE_VAL))), {0}), {});
    });
    supported_if(guards_.equal(singular, 0), "a matrix is nearly singular, or not finite");
  }

 private:
  Value at(int row, int column) const {
    return sliced(sliced(whole_, rows_, row % size_, 1), rows_ + 1, column % size_, 1);
  }

  Value cofactor(int row, int column) const {
    if (size_ == 1) {
      return broadcast(whole_.like(1.0), whole_.shape());
    }
    const Value next = at(row + 1, column + 1);
    if (size_ == 2) {
      return row == column ? next : -next;
    }
    return next * at(row + 2, column + 2) - at(row + 1, column + 2) * at(row + 2, column + 1);
  }

  Guards& guards_;
  Value whole_;
  int size_ = 0;
  int rows_ = 0;  ///< the number of that axis
};

Traced determinant(Call& call) {
  const int rank = call.tensor(0)->rank();
  return call.fresh(
      cast(drop(SmallMatrix(call).determinant(), {rank - 2, rank - 1}), call.dtype()));
}

Traced inverse(Call& call) {
  const SmallMatrix matrix(call);
  matrix.require_regular(call);
  return call.fresh(cast(matrix.inverse(), call.dtype()));
}

Traced solve(Call& call) {
  Guards& guards = call.guards();
  const SmallMatrix matrix(call);
  const Shape& sizes = call.tensor(0)->sizes;
  const Shape& given = call.tensor(1)->sizes;
  const int rank = call.tensor(0)->rank();
  const bool is_vector = std::ssize(given) == rank - 1;
  supported_if(call.flag(2) && !call.observed().empty() &&
                   (is_vector || std::ssize(given) == rank) &&
                   std::equal(sizes.begin(), sizes.end() - 1, given.begin(),
                              [&](const Size& a, const Size& b) { return guards.equal(a, b); }),
               "it solves from the right, or its operands broadcast");
  matrix.require_regular(call);
  Value wanted = cast(call.elements(1), DType::F64);
  wanted = insert_axis(is_vector ? insert_axis(wanted, rank - 1) : wanted, rank - 2);
  const auto [a, b] = broadcast_together(insert_axis(matrix.inverse(), rank), wanted, guards);
  const Value result = sum(a * b, {rank - 1});
  return call.fresh(
      cast(drop(result, is_vector ? Axes{rank - 1, rank} : Axes{rank - 1}), call.dtype()));
}

}  // namespace

void define_small_matrices(Table& table) {
  table.define("det linalg_det", determinant);
  table.define("inverse linalg_inv", inverse);
  table.define("linalg_solve", solve);
  table.remembers("det linalg_det");
}

}  // namespace jitfuse::aten
