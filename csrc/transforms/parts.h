// A tensor that is held as several values, each of which has a strided box of its elements:
//
//   x[n, 4 * c]  =  x[:, :c],  x[:, c::3],  x[:, c + 1::3],  x[:, c + 2::3]
#pragma once

#include <map>
#include <variant>

#include "ir/builder.h"

namespace jitfuse::transforms {

/// How to divide a box, along an axis of the values that it has.
struct Division {
  enum class Kind : uint8_t {
    Cut,         ///< before element `number`
    Interleave,  ///< into so many boxes, which take its elements in turn
  };
  int axis = 0;
  Kind kind = Kind::Cut;
  int64_t number = 0;
};

/// No division would help.
struct Indivisible {};

template <class Result>
using OrDivision = std::variant<Result, Division, Indivisible>;

struct Box {
  struct Run {
    int64_t start = 0;
    int64_t step = 1;
    Size count;
  };
  std::vector<Run> runs;

  static Box all_of(const Shape& shape);
  /// Of a value that has its elements. That has no axes of extent 1.
  Shape shape() const;
  /// The tensor's axis for each axis of that value.
  std::vector<int> axes() const;
  /// Where each element of that value is in the tensor.
  std::vector<Size> coordinates() const;
  /// Empty if a size that is not constant stands in the way.
  std::vector<Box> divided(const Division& division) const;
};

class Parts {
 public:
  struct Part {
    Box box;
    Value value;
  };
  /// Coordinates in one part's value.
  struct Place {
    Value value;
    std::vector<Size> coordinates;
  };

  /// The boxes must cover `shape` once.
  Parts(Shape shape, std::vector<Part> parts);

  /// The one part that has all elements at `coordinates`, or how to divide the box of their axes.
  OrDivision<Place> locate(const std::vector<Size>& coordinates) const;
  /// The tensor as one value.
  Value assembled() const;

 private:
  const Part& holder_of(const std::vector<int64_t>& element) const;

  Shape shape_;
  std::vector<Part> parts_;
  std::vector<int> divided_;                       ///< the axes along which parts differ
  std::map<std::vector<int64_t>, size_t> firsts_;  ///< parts, by their starts along those
};

}  // namespace jitfuse::transforms
