#pragma once

#include "fusion/segmenter.h"
#include "ir/printer.h"
#include "ir/verifier.h"
#include "kernel/printer.h"
#include "kernel/verifier.h"
#include "support/debug_stream.h"

namespace jitfuse::compile {

/// Runs a pass and verifies its result. JITFUSE_DUMP=passes shows that, and the time that it took.
struct PassRunner {
  template <class Pass, class... Arguments>
  auto operator()(std::string_view name, Pass pass, Arguments&&... arguments) const {
    const Stopwatch stopwatch;
    auto result = pass(std::forward<Arguments>(arguments)...);
    dump(settings, Dump::passes, name, [&] {
      std::string text = stopwatch.text() + '\n';
      for_each_ir(result, [&](const auto& each) { text += str(each, '\n'); });
      return text;
    });
    for_each_ir(result, [](const auto& each) {
      if constexpr (requires { verify(each); }) {
        verify(each);
      }
    });
    return result;
  }

  /// Each program, schedule, kernel or source that `result` holds.
  template <class Result>
  static void for_each_ir(const Result& result, const auto& visit) {
    if constexpr (std::is_same_v<Result, fusion::Segmentation>) {
      for_each_ir(result.segments, visit);
    } else if constexpr (std::is_same_v<Result, fusion::Segment>) {
      visit(result.program);
    } else if constexpr (requires { result.has_value(); }) {
      result ? visit(*result) : void();
    } else if constexpr (std::ranges::range<Result> && !Textual<Result>) {
      std::ranges::for_each(result, [&](const auto& each) { for_each_ir(each, visit); });
    } else {
      visit(result);
    }
  }

  const Settings& settings;
};

}  // namespace jitfuse::compile
