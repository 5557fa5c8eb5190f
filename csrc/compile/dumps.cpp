#include "compile/dumps.h"

#include <iomanip>

#include "codegen/cuda_codegen.h"
#include "ir/printer.h"
#include "kernel/bank_conflicts.h"
#include "kernel/printer.h"
#include "schedule/iteration.h"
#include "support/debug_stream.h"
#include "support/error.h"
#include "support/hash.h"
#include "support/parallel.h"
#include "support/process.h"

namespace jitfuse::compile {
namespace {

namespace fs = std::filesystem;
using device::Compiled;
using device::Launch;

std::string describe(const fusion::Segment& segment) {
  const ir::Program& program = segment.program;
  std::set<int> read;
  std::set<int> written;
  const std::vector<bool> live = live_nodes(program);
  for (Id id = 0; id < program.graph.size(); ++id) {
    if (live[id] && program.graph[id].op == Op::Load) {
      read.insert(segment.buffers[program.graph[id].buffer()]);
    }
  }
  for (const ir::Store& store : program.stores) {
    written.insert(segment.buffers[store.buffer]);
  }
  const auto buffer = [](int number) { return str('b', number); };
  return str("  reads ", read.empty() ? "nothing" : join(read, ", ", buffer), "; writes ",
             join(written, ", ", buffer), '\n', list_with_lines(operators_of(program)));
}

std::string label_of(const std::string& name, const std::string& source) {
  constexpr size_t kLongestName = 160;
  const uint64_t hash = hash_of(source);
  return str(name.substr(0, kLongestName), '_', std::hex, std::setw(8), std::setfill('0'),
             static_cast<uint32_t>(hash ^ hash >> 32));
}

/// The stages of one kernel.
struct Stages {
  fs::path file(Dump stage) const {
    const bool has_own_suffix = stage == Dump::ptx || stage == Dump::cubin || stage == Dump::sass;
    return settings.dump_dir /
           str(label, '.',
               stage == Dump::cuda_kernel ? "cu" : name_of(stage) + (has_own_suffix ? "" : ".txt"));
  }

  /// A stage that cannot be had, or cannot be kept, is explained.
  template <class Text>
  void emit(Dump stage, const Text& make) const {
    if (!settings.prints(stage) && !settings.files(stage)) {
      return;
    }
    const std::string heading = str(name_of(stage), " of ", label);
    try {
      const std::string text = make();
      if (settings.prints(stage) && stage != Dump::cubin) {
        say(heading, text);
      }
      // A source of this name is the same, unless somebody has edited it.
      if (settings.files(stage) && !(stage == Dump::cuda_kernel && fs::exists(file(stage)))) {
        write_file(file(stage), text);
      }
      if (settings.prints(stage) && stage == Dump::cubin) {
        say(heading, str(text.size(), " bytes, ",
                         settings.files(stage) ? "in " + file(stage).string()
                                               : "which JITFUSE_DUMP_DIR would get as a file"));
      }
    } catch (const Failure& failure) {
      say(heading, str("not available: ", failure.what()));
    }
  }

  const Settings& settings;
  std::string label;
};

void dump_binaries(const Stages& stages, const device::CompileJob& job, int architecture) {
  std::optional<Compiled> known;
  const auto compiled = [&]() -> const Compiled& {
    device::CompileOptions options = job.options;
    options.verbose = true;
    if (!known) {
      in_parallel(1, [&](size_t /*only*/) {
        known = compile_with_nvrtc(job.source, architecture, options);
      });
    }
    return known.value();
  };
  const auto assembled = [&]() -> const Compiled& {
    ensure(!compiled().cubin.empty(), "NVRTC ", device::nvrtc_version(), " gives only PTX for sm_",
           architecture, ", which the driver compiles");
    return compiled();
  };
  stages.emit(Dump::ptx, [&] { return compiled().ptx; });
  stages.emit(Dump::ptxas, [&] { return assembled().log; });
  stages.emit(Dump::cubin, [&] { return assembled().cubin; });
  stages.emit(Dump::sass, [&] { return device::disassemble(assembled().cubin); });
}

std::vector<std::string> clamps_of(const Launch& launch, const Description& kernel,
                                   std::span<const int64_t> symbols) {
  std::vector<std::string> clamps;
  if (kernel.folded_blocks) {
    clamps.push_back(
        str("blocks, from ", evaluate(*kernel.folded_blocks, symbols), ", by JITFUSE_MAX_BLOCKS"));
  }
  if (kernel.wanted_threads > launch.threads) {
    clamps.push_back(str("threads, from ", kernel.wanted_threads, ", by JITFUSE_MAX_THREADS"));
  }
  if (launch.cooperative) {
    clamps.emplace_back("blocks, to no more than the multiprocessors hold at once");
  }
  if (launch.cluster > 1 && launch.cluster == kernel.limits.largest_cluster) {
    clamps.emplace_back("the cluster, to the largest that the device has");
  }
  return clamps;
}

}  // namespace

void dump_math(const ir::Program& plan, const Settings& settings) {
  dump(settings, Dump::fusion_ir_math, "a plan",
       [&] { return str(ir::Listing{plan, settings.dump_unused}); });
}

void dump_segments(const Partition& whole, const Settings& settings) {
  dump(settings, Dump::segments, "a plan", [&] {
    int number = 0;
    return join(whole.bundles, "", [&](const fusion::Bundle& bundle) {
      return str("step ", ++number,
                 bundle[0].calls_library() ? ", a library's:\n" : ", a kernel:\n",
                 join(bundle, "", describe));
    });
  });
}

void mention_lines(kernel::Kernel& kernel, const std::vector<OperatorCall>& operators) {
  std::map<std::string, std::set<int64_t>> files;
  std::string first;
  for (const OperatorCall& each : operators) {
    if (const SourceLine line = locate(each.line); line.number > 0) {
      const std::string file = identifier(fs::path(line.file).filename().string());
      first = files.empty() ? file : first;
      files[file].insert(line.number);
    }
  }
  for (const auto& [file, numbers] : files) {
    kernel.comments.push_back(str("Lines of ", file, ": ", join(numbers)));
    if (file == first) {
      kernel.name += str("_at_", file, "_", *numbers.begin(),
                         numbers.size() > 1 ? str("_to_", *numbers.rbegin()) : "");
    }
  }
}

void label_and_dump(GeneratedKernel& generated, const Guards& guards, int architecture,
                    const Settings& settings) {
  const kernel::Kernel& kernel = generated.kernel;
  device::CompileJob& job = generated.job;
  generated.description.name = kernel.name;
  const Stages stages{settings, generated.description.label = label_of(kernel.name, job.source)};
  const auto for_parts = [&](const auto& show) {
    return [&] { return join(generated.parts, "", show); };
  };
  stages.emit(Dump::fusion_ir_math, for_parts([&](const Scheduled& part) {
                return ir::Listing{part.program, settings.dump_unused};
              }));
  stages.emit(Dump::schedule,
              for_parts([](const Scheduled& part) { return str(part.schedule, '\n'); }));
  stages.emit(Dump::fusion_ir, for_parts([&](const Scheduled& part) {
                return with_iteration_domains(part.program, part.schedule, guards);
              }));
  stages.emit(Dump::kernel_ir, [&] { return str(kernel); });
  stages.emit(Dump::bank_conflict,
              [&] { return to_string(kernel, find_bank_conflicts(kernel, guards.symbols())); });
  if (const auto edited =
          settings.use_edited ? read_file(stages.file(Dump::cuda_kernel)) : std::nullopt;
      edited && *edited != job.source) {
    say("edited source of " + stages.label,
        "It runs from " + stages.file(Dump::cuda_kernel).string());
    job.source = *edited;
  }
  stages.emit(Dump::cuda_kernel, [&] { return job.source; });
  if (settings.files(Dump::cuda_kernel)) {
    job.options.file = stages.file(Dump::cuda_kernel);
  }
  dump_binaries(stages, job, architecture);
}

bool is_generation_logged(const Settings& settings) {
  return (settings.dump | settings.filed).reset(size_t(Dump::timing)).any() || settings.line_info ||
         codegen::logs_kernels();
}

void dump_launch(const Launch& launch, const Description& kernel,
                 const std::vector<std::string>& arguments, std::span<const int64_t> symbols,
                 const Settings& settings) {
  Stages{settings, kernel.label}.emit(Dump::launch_params, [&] {
    const auto registers = launch.function->registers();
    const std::vector<std::string> clamps = clamps_of(launch, kernel, symbols);
    return str(
        "grid: ", launch.blocks, launch.cooperative ? ", cooperative" : "",
        "\nblock: ", launch.threads, "\ncluster: ", launch.cluster,
        "\nshared memory: ", launch.shared_bytes,
        " bytes\nregisters: ", registers ? str(*registers) : "none in the emulator; see ptxas",
        "\nlimits: ", kernel.limits, "\nclamped: ", clamps.empty() ? "nothing" : join(clamps, "; "),
        "\nindex width: ", kernel.index_bits, " bits\narguments:\n",
        join(ir::natural_order(arguments.size()), "",
             [&](int at) { return str("  ", kernel.parameters[at], " = ", arguments[at], '\n'); }));
  });
}

}  // namespace jitfuse::compile
