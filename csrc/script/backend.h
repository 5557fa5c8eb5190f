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

/// Turning on registers the pass and changes the executor's settings, so that the pass sees whole
/// graphs on their first call. Turning off puts them back, and leaves the pass idle.
void set_state(State state);
State state();

/// Whether backward may read only those arguments and results that eager's would, so that the
/// others can be overwritten before it runs.
void set_saves_as_eager(bool on);
bool saves_as_eager();

/// Checkpointing ends a recomputation by raising from the hook that packs its last tensor, and
/// TorchScript would make an error of that. After a hook has thrown, `take` says whether that was
/// the reason, and if so clears it. Running on to the end is harmless, since nothing more is saved.
void set_checkpoint_stop(bool (*take)());
bool take_checkpoint_stop();

/// CUDA lets no thread synchronise the device while another one captures. Python's threads are
/// therefore kept from running for as long as what `pause` gives is alive. It is null if they
/// cannot be.
void set_pause(std::shared_ptr<void> (*pause)());
std::shared_ptr<void> pause_other_threads();

/// As the environment says, which may be not at all. `emulate` wins over JITFUSE_EMULATE. The
/// result says which of the executor's settings keeps the pass from running, if one does.
std::string enable(std::optional<bool> emulate);

/// Has TorchScript compile its table of derivatives, which it would otherwise do in the first call
/// of the process, before our pass.
void prepare_torchscript();

bool compiles_in_background();

/// Reads the settings again, and throws std::invalid_argument if one has a bad value.
void read_settings();

/// The operators that have a lowering, such as "aten::add.Tensor".
std::vector<std::string> lowered_operators();

}  // namespace jitfuse::script
