#pragma once

// The switch. This header needs nothing of PyTorch's.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace jitfuse::script {

enum class State : uint8_t {
  Off,
  On,         ///< CUDA tensors fuse
  Emulating,  ///< CPU tensors fuse too, in the emulator
};

void set_state(State state);
State state();

/// Whether backward may read only those arguments and results that eager's would, so that the
/// others can be overwritten before it runs. It is on by default.
void set_saves_as_eager(bool on);
bool saves_as_eager();

/// Checkpointing ends a recomputation by raising from the hook that packs its last tensor, and
/// TorchScript makes an error of that. After an error, `raise` throws the original if it was that.
void set_checkpoint_stop(void (*raise)());
void raise_checkpoint_stop();

/// CUDA lets no thread synchronise the device while another one captures. Python's threads are
/// therefore kept from running for as long as what `pause` gives is alive. It is null if they
/// cannot be.
void set_pause(std::shared_ptr<void> (*pause)());
std::shared_ptr<void> pause_other_threads();

/// As the environment says, which may be not at all. `emulate` wins over JITFUSE_EMULATE.
void enable(std::optional<bool> emulate);

bool compiles_in_background();

/// Reads the settings again, and throws std::invalid_argument if one has a bad value.
void read_settings();

/// The operators that have a lowering, such as "aten::add.Tensor".
std::vector<std::string> lowered_operators();

}  // namespace jitfuse::script
