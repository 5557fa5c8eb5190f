#pragma once

#include <functional>
#include <memory>
#include <string>

#include "support/text.h"

namespace jitfuse {

/// A line of the user's script.
struct SourceLine {
  std::string file;
  int64_t number = 0;  ///< 0 if it is not known
  std::string text;
  std::string function;  ///< all the text around it
  int64_t first = 0;     ///< the number of that text's first line
};

/// Finds a line only when it is wanted, which in a loaded model means reading its debug records.
using Locator = std::shared_ptr<const std::function<SourceLine()>>;

inline SourceLine locate(const Locator& locator) { return locator ? (*locator)() : SourceLine(); }

inline std::ostream& operator<<(std::ostream& out, const SourceLine& line) {
  return line.number == 0 ? out << "an unknown line"
                          : out << line.file << ':' << line.number << ": " << line.text;
}

}  // namespace jitfuse
