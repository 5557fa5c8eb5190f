#pragma once

#include "support/error.h"

namespace jitfuse {

template <class Action>
std::string failure_message(Action action) {
  try {
    action();
  } catch (const Failure& failure) {
    return failure.what();
  }
  return "no failure";
}

}  // namespace jitfuse
