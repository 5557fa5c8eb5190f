#pragma once

#include <exception>
#include <string>

namespace jitfuse {

/// Warnings go through `warn` from now on, instead of to the debug stream.
void direct_warnings(void (*warn)(const std::string&));

/// Says it, unless the process has said it before.
void warn_once(const std::string& message);

/// Warns that an error of ours has cost a fallback. Under JITFUSE_STRICT it throws instead, unless
/// that is a Limit.
void report_failure(const std::exception& failure);

}  // namespace jitfuse
