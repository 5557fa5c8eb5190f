// For programs that link libjitfuse.so. Loading it turns the fuser on, with the settings of the
// environment, so a program needs none of this.
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Reads the environment again, and says whether the fuser is on. If it is not, the reason is on
/// stderr, unless that is JITFUSE_DISABLE.
int jitfuse_enable(void);

/// Restores PyTorch's settings. Regions that exist are interpreted.
void jitfuse_disable(void);

/// A counter such as "launches" or "fallbacks", or -1 if there is none of that name.
int64_t jitfuse_counter(const char* name);

#ifdef __cplusplus
}
#endif
