#include "schedule/schedule.h"

#include <ostream>

namespace jitfuse::schedule {

bool Schedule::has_rows_in_registers() const {
  const auto* reduction = std::get_if<Reduction>(&loops);
  return reduction == nullptr || reduction->residence == Reduction::Residence::Registers;
}

bool Schedule::stages_rows() const {
  const auto* reduction = std::get_if<Reduction>(&loops);
  return reduction != nullptr && reduction->residence == Reduction::Residence::SharedLoads;
}

int Schedule::threads() const {
  return std::visit([](const auto& each) { return each.threads; }, loops);
}

bool Schedule::can_share_launch(int wanted) const {
  const auto* reduction = std::get_if<Reduction>(&loops);
  const bool is_plain =
      reduction != nullptr
          ? reduction->span == Reduction::Span::Block && !reduction->in_shared_memory()
          : std::holds_alternative<Pointwise>(loops) || std::holds_alternative<Transpose>(loops);
  if (index_type != DType::U32 || !is_plain) {
    return false;
  }
  // More threads are more points, or more rows.
  const bool adapts =
      std::holds_alternative<Pointwise>(loops) || (reduction != nullptr && !reduction->columns);
  return wanted == threads() || (adapts && wanted > threads());
}

Schedule Schedule::with_threads(int wanted) const {
  Schedule adapted = *this;
  std::visit([&](auto& each) { each.threads = wanted; }, adapted.loops);
  return adapted;
}

const char* refusal(const Cohort& host, const Cohort& guest, bool depends, bool may_repeat,
                    const Limits& limits, Guards& guards) {
  if (!host.domain && !guest.domain) {
    return pointwise_refusal(host, guest);
  }
  const bool multiplies =
      (host.domain && host.domain->is_matmul) || (guest.domain && guest.domain->is_matmul);
  const char* reason = multiplies ? matmul_refusal(guest, depends) : nullptr;
  return reason != nullptr ? reason : reduction_refusal(host, guest, may_repeat, limits, guards);
}

Schedule choose_schedule(const ir::Program& program, const DeviceProperties& device,
                         const History& history, Guards& guards) {
  const DType index_type = choose_index_type(program, guards);
  if (const auto domain = domain_of(program.graph); domain && domain->is_matmul) {
    if (matmuls_of(program.graph).size() > 1) {
      return {schedule_chain(program, device, history, guards).value(), index_type};
    }
    return {schedule_matmul(program, device, history, guards), index_type};
  }
  const auto capped = [&](Pointwise loops) {
    loops.threads = std::min(loops.threads, device.max_threads);
    return Schedule{std::move(loops), index_type};
  };
  const Survey found = survey(program, guards);
  if (found.domain) {
    if (auto narrow = schedule_narrow_rows(program, found, history, guards)) {
      return capped(std::move(*narrow));
    }
    return {schedule_reduction(program, found, device, history, guards), index_type};
  }
  if (const auto runs = schedule_runs(program, device)) {
    return {*runs, index_type};
  }
  if (auto transpose = schedule_transpose(program, found, device, history, guards)) {
    return {std::move(*transpose), index_type};
  }
  return capped(schedule_pointwise(program, found, history, guards));
}

std::optional<Schedule> choose_two_way_schedule(const ir::Program& program,
                                                const DeviceProperties& device,
                                                const History& history, Guards& guards) {
  if (auto loops = schedule_two_way(program, survey(program, guards), device, history, guards)) {
    return Schedule{std::move(*loops), choose_index_type(program, guards)};
  }
  return std::nullopt;
}

std::ostream& operator<<(std::ostream& out, const Schedule& schedule) {
  std::visit([&](const auto& loops) { out << loops; }, schedule.loops);
  return out;
}

}  // namespace jitfuse::schedule
