// What a run needs from PyTorch, whose headers this folder does not include.
#pragma once

#include <span>
#include <vector>

#include "device/target.h"
#include "ir/dtype.h"
#include "ir/routine.h"
#include "ir/size_program.h"

namespace jitfuse::runtime {

using device::Argument;
using device::CommandGraph;
using device::Copy;
using device::Launch;
using device::Target;
using Register = ir::SizeProgram::Register;

struct LibraryStep {
  /// A strided view of a buffer.
  struct Tensor {
    int buffer = 0;
    DType dtype = DType::F32;
    Register offset = 0;
    std::vector<Register> sizes;
    std::vector<Register> strides;
  };

  ir::Routine routine;
  std::vector<Tensor> operands;
  std::vector<std::pair<int, Tensor>> results;  ///< those that are wanted, by their number
};

/// Memory for the buffers of one run. Each is released after its last reader has been launched,
/// so the allocator must be ordered by the stream.
class Allocator {
 public:
  virtual ~Allocator() = default;
  virtual void* allocate(int buffer, size_t bytes) = 0;
  virtual void release(int buffer) = 0;
};

/// Memory that a graph has to itself while it runs, and library steps that work in it.
class Reservation : public Allocator {
 public:
  /// Adds the step to `graph`, and allocates its results.
  virtual void record(const LibraryStep& step, std::span<const int64_t> registers,
                      std::span<void*> buffers, CommandGraph& graph) = 0;
  /// After the last step.
  virtual void end(CommandGraph& /*graph*/) {}
  /// What has been allocated stays reserved as long as this lives, released or not.
  virtual std::shared_ptr<void> keeper() const = 0;
};

class Framework : public Allocator {
 public:
  /// Memory for an output that has none yet.
  virtual void* provide(int buffer) = 0;
  /// The run has no more use for an input. Says whether that has freed it.
  virtual bool let_go(int buffer) = 0;
  /// Runs the step. It allocates the results, in place of any memory that they had.
  virtual void call(const LibraryStep& step, std::span<const int64_t> registers,
                    std::span<void*> buffers) = 0;
  /// For a graph that will be launched on the current stream, and whose library steps use buffers
  /// of up to `largest` bytes. Fails if there can be none.
  virtual std::unique_ptr<Reservation> reserve(const Target& target, bool only_convolutions,
                                               int64_t largest) = 0;
};

}  // namespace jitfuse::runtime
