#pragma once

#include <deque>

#include "runtime/pipeline.h"
#include "runtime/variant.h"
#include "support/append_list.h"

namespace jitfuse::runtime {

/// Where the intermediates of one run come from. Each is released after its last reader has been
/// launched, so the allocator must be ordered by the stream.
class Workspace {
 public:
  virtual ~Workspace() = default;
  virtual void* allocate(int intermediate, size_t bytes) = 0;
  virtual void release(int intermediate) = 0;
};

/// The kernels of a program. Each is compiled when a call first needs it, and again, as another
/// variant, when a call's sizes or alignment do not suit the schedules so far.
class Executable {
 public:
  /// The intermediates' sizes are appended to `sizes`, which a call must have run. `symbols` are
  /// those of the traced call.
  Executable(Partition whole, size_t given_buffers, std::vector<int64_t> symbols, Target& target,
             schedule::History history, ir::SizeProgram& sizes);

  /// `registers` holds the results of `sizes`, and `buffers` the program's. Both grow.
  void run(std::vector<int64_t>& registers, size_t reserved, std::vector<void*>& buffers,
           Workspace& workspace, void* stream);

 private:
  struct Step {
    fusion::Bundle bundle;
    bool writes_input = false;
    std::vector<int> allocated;  ///< intermediates, by their number among those
    std::vector<int> released;
    AppendList<Variant> variants;
  };

  const Variant& prepare(Step& step, std::vector<int64_t>& registers, size_t reserved);
  const Variant& compile(Step& step, std::vector<int64_t>& registers, size_t reserved);

  Target& target_;
  size_t given_buffers_;
  bool writes_input_early_ = false;  ///< before its last step
  std::vector<ir::SizeProgram::Register> intermediate_bytes_;
  std::deque<Step> steps_;
  std::mutex compiling_;
  schedule::History history_;
  std::vector<int64_t> first_symbols_;
};

}  // namespace jitfuse::runtime
