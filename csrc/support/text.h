#pragma once

#include <sstream>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace jitfuse {

template <class T>
concept Textual = std::is_convertible_v<const T&, std::string_view> || std::is_same_v<T, char>;
template <class T>
concept Numeral = std::is_integral_v<T> && sizeof(T) > 1;

/// Everything printed one after the other.
template <class... Parts>
std::string str(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());  // a host's locale must not put commas into CUDA literals
  (out << ... << parts);
  return out.str();
}

/// The same without a stream, which takes longer to make than these take to print.
template <class... Parts>
  requires((Textual<Parts> || Numeral<Parts>) && ...)
std::string str(const Parts&... parts) {
  std::string text;
  const auto append = [&]<class Part>(const Part& part) {
    if constexpr (Numeral<Part>) {
      text += std::to_string(part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

/// `show(item)` for each item, with `separator` in between.
template <class Range, class Show>
std::string join(const Range& items, std::string_view separator, Show show) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    text += jitfuse::str(first ? "" : separator, show(item));
    first = false;
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) -> const auto& { return item; });
}

/// `names[which]`, or the number if there is no such name.
template <class Names, class Which>
std::string name_in(const Names& names, Which which) {
  const auto at = static_cast<size_t>(which);
  return at < names.size() ? std::string(names[at]) : str("<invalid ", at, ">");
}

inline std::string lower_case(std::string text) {
  for (char& letter : text) {
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  }
  return text;
}

inline std::vector<std::string> words(std::string_view text) {
  std::istringstream in{std::string(text)};
  std::vector<std::string> found;
  for (std::string word; in >> word;) {
    found.push_back(word);
  }
  return found;
}

/// The ASCII letters and digits of `text`, joined by underscores. Nothing else of a user's may
/// enter generated source or a file's name.
inline std::string identifier(std::string text) {
  for (char& c : text) {
    const bool is_letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    c = is_letter || (c >= '0' && c <= '9') ? c : ' ';
  }
  return join(words(text), "_");
}

}  // namespace jitfuse
