#pragma once

#include "support/error.h"
#include "support/settings.h"

namespace jitfuse {

/// Warnings go through `warn` from now on, instead of to the debug stream.
void direct_warnings(void (*warn)(const std::string&));

/// Says it, unless the process has said it before.
void warn_once(const std::string& message);

/// Warns that it has cost a fallback. Under JITFUSE_STRICT a fault is thrown instead.
void report_failure(const Failure& failure, const Settings& settings);

}  // namespace jitfuse
