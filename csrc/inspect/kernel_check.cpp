#include "inspect/kernel_check.h"

#include "eager/judge.h"
#include "eager/reference.h"

namespace jitfuse {

KernelCheck::KernelCheck(const runtime::Step& step, const runtime::Run& run, c10::Device device)
    : step_(step), run_(run), device_(device) {
  for (const fusion::Segment& segment : step.bundle) {
    for (const ir::Store& store : segment.program.stores) {
      const ir::Buffer& buffer = segment.program.buffers[store.buffer];
      const int number = segment.buffers[store.buffer];
      if (!written_.contains(number)) {
        const int64_t skipped =
            evaluate(segment.skipped_bytes(store.buffer), run.registers) / bytes(buffer.dtype);
        const at::Tensor real =
            tensor_at(run.buffers[number], skipped + evaluate(buffer.length, run.registers),
                      buffer.dtype, device);
        written_[number] = {real.clone(), real};
      }
    }
  }
}

std::vector<at::Tensor> KernelCheck::expected(std::optional<int> trial) {
  std::vector<void*> buffers(run_.buffers.begin(), run_.buffers.end());
  std::vector<at::Tensor> results;
  for (const auto& [number, buffer] : written_) {
    buffers[number] = results.emplace_back(buffer.before.clone()).mutable_data_ptr();
  }
  for (const fusion::Segment& segment : step_.bundle) {
    std::vector<void*> own;
    for (const int number : segment.buffers) {
      own.push_back(static_cast<char*>(buffers[number]) +
                    evaluate(segment.skipped_bytes(own.size()), run_.registers));
    }
    is_determined_ =
        run_with_aten(segment.program, run_.registers, own, device_, trial) && is_determined_;
  }
  return results;
}

std::optional<std::string> KernelCheck::difference() {
  const std::vector<at::Tensor> want = expected(std::nullopt);
  std::vector<at::Tensor> got;
  for (const auto& [number, buffer] : written_) {
    got.push_back(buffer.real);
  }
  const auto found = is_determined_
                         ? find_difference(got, want, [&](int trial) { return expected(trial); })
                         : std::nullopt;
  return found ? std::optional(str("in its output ", found->result, ", ", found->text))
               : std::nullopt;
}

}  // namespace jitfuse
