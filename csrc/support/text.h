#pragma once

#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace jitfuse {

/// Everything printed one after the other.
template <class... Parts>
std::string str(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());  // a host's locale must not put commas into CUDA literals
  (out << ... << parts);
  return out.str();
}

/// `show(item)` for each item, with `separator` in between.
template <class Range, class Show>
std::string join(const Range& items, std::string_view separator, Show show) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    text += str(first ? "" : separator, show(item));
    first = false;
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) -> const auto& { return item; });
}

inline std::vector<std::string> words(std::string_view text) {
  std::istringstream in{std::string(text)};
  std::vector<std::string> found;
  for (std::string word; in >> word;) {
    found.push_back(word);
  }
  return found;
}

}  // namespace jitfuse
