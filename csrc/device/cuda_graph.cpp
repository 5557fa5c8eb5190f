// Our own kernels become nodes directly, so that they can be changed later. Only library steps are
// captured from a stream.

#include <vector>

#include "device/driver.h"

namespace jitfuse::device {
namespace {

/// Apart from `Driver`, because one that lacks some of these can still launch kernels.
struct GraphDriver {
  const SharedLibrary& library = driver().library;
  JITFUSE_IMPORT(cuGraphCreate);
  JITFUSE_IMPORT(cuGraphDestroy);
  JITFUSE_IMPORT(cuGraphAddKernelNode);
  JITFUSE_IMPORT(cuGraphAddMemsetNode);
  JITFUSE_IMPORT(cuGraphAddMemcpyNode);
  JITFUSE_IMPORT(cuGraphAddEventRecordNode);
  JITFUSE_IMPORT(cuGraphAddDependencies_v2);
  JITFUSE_IMPORT(cuGraphKernelNodeSetAttribute);
  JITFUSE_IMPORT(cuGraphNodeGetType);
  JITFUSE_IMPORT(cuGraphInstantiateWithFlags);
  JITFUSE_IMPORT(cuGraphExecDestroy);
  JITFUSE_IMPORT(cuGraphExecKernelNodeSetParams);
  JITFUSE_IMPORT(cuGraphExecMemsetNodeSetParams);
  JITFUSE_IMPORT(cuGraphExecMemcpyNodeSetParams);
  JITFUSE_IMPORT(cuGraphLaunch);
  JITFUSE_IMPORT(cuStreamBeginCaptureToGraph);
  JITFUSE_IMPORT(cuStreamGetCaptureInfo_v3);
  JITFUSE_IMPORT(cuStreamEndCapture);
};

const GraphDriver& graph_driver() {
  static const GraphDriver loaded;
  return loaded;
}

CUDA_KERNEL_NODE_PARAMS describe(const Launch& launch, ArgumentPointers& pointers) {
  return {.func = static_cast<const GpuFunction*>(launch.function)->handle(),
          .gridDimX = static_cast<unsigned>(launch.blocks),
          .gridDimY = 1,
          .gridDimZ = 1,
          .blockDimX = static_cast<unsigned>(launch.threads),
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = static_cast<unsigned>(launch.shared_bytes),
          .kernelParams = pointers.get()};
}

CUDA_MEMSET_NODE_PARAMS describe_zeroing(const Launch& launch) {
  return {.dst = reinterpret_cast<CUdeviceptr>(launch.workspace),
          .elementSize = 1,
          .width = static_cast<size_t>(launch.counter_bytes),
          .height = 1};
}

CUDA_MEMCPY3D describe(const Copy& copy) {
  return {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
          .srcDevice = reinterpret_cast<CUdeviceptr>(copy.from),
          .dstMemoryType = CU_MEMORYTYPE_DEVICE,
          .dstDevice = reinterpret_cast<CUdeviceptr>(copy.to),
          .WidthInBytes = static_cast<size_t>(copy.bytes),
          .Height = 1,
          .Depth = 1};
}

class CudaGraph : public CommandGraph, Noncopyable {
 public:
  explicit CudaGraph(CUcontext context) : context_(context) {
    check(api_.cuGraphCreate(&graph_, 0), "cuGraphCreate");
  }

  ~CudaGraph() override {  // NOLINT(bugprone-exception-escape): the driver is loaded
    const BesideCapture harmless;
    if (executable_ != nullptr) {
      api_.cuGraphExecDestroy(executable_);
    }
    if (graph_ != nullptr) {
      api_.cuGraphDestroy(graph_);
    }
  }

  void add(const Launch& launch, std::span<const Argument> arguments) override {
    const ContextGuard guard(context_);
    Nodes& nodes = launches_.emplace_back();
    if (launch.counter_bytes > 0) {
      const CUDA_MEMSET_NODE_PARAMS zeroing = describe_zeroing(launch);
      check(api_.cuGraphAddMemsetNode(&nodes.zeroing, graph_, nullptr, 0, &zeroing, context_),
            "cuGraphAddMemsetNode");
      append(nodes.zeroing, /*early=*/false);
    }
    ArgumentPointers pointers(launch, arguments);
    const CUDA_KERNEL_NODE_PARAMS kernel = describe(launch, pointers);
    check(api_.cuGraphAddKernelNode(&nodes.kernel, graph_, nullptr, 0, &kernel),
          "cuGraphAddKernelNode");
    if (const auto attribute = attribute_of(launch)) {
      check(api_.cuGraphKernelNodeSetAttribute(nodes.kernel, attribute->id, &attribute->value),
            "cuGraphKernelNodeSetAttribute");
    }
    append(nodes.kernel, launch.starts_early && !launch.cooperative);
  }

  void add(const Copy& copy) override {
    const ContextGuard guard(context_);
    const CUDA_MEMCPY3D described = describe(copy);
    check(api_.cuGraphAddMemcpyNode(&copies_.emplace_back(), graph_, nullptr, 0, &described,
                                    context_),
          "cuGraphAddMemcpyNode");
    append(copies_.back(), /*early=*/false);
  }

  void capture(std::function<void()> work, void* stream) override {
    const ContextGuard guard(context_);
    auto* const queue = static_cast<CUstream>(stream);
    check(api_.cuStreamBeginCaptureToGraph(queue, graph_, tail_.data(), nullptr, tail_.size(),
                                           CU_STREAM_CAPTURE_MODE_RELAXED),
          "cuStreamBeginCaptureToGraph");
    // Ending a capture that has gone wrong destroys the graph, and gives null.
    try {
      work();
      CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
      const CUgraphNode* nodes = nullptr;
      const CUgraphEdgeData* edges = nullptr;
      size_t count = 0;
      check(
          api_.cuStreamGetCaptureInfo_v3(queue, &status, nullptr, nullptr, &nodes, &edges, &count),
          "cuStreamGetCaptureInfo");
      tail_.assign(nodes, nodes + count);
    } catch (...) {
      end_capture(queue);
      throw;
    }
    check(end_capture(queue), "cuStreamEndCapture");
  }

  void signal(void* event) override {
    const ContextGuard guard(context_);
    CUgraphNode node = nullptr;
    check(api_.cuGraphAddEventRecordNode(&node, graph_, nullptr, 0, static_cast<CUevent>(event)),
          "cuGraphAddEventRecordNode");
    append(node, /*early=*/false);
  }

  void finish() override {
    const ContextGuard guard(context_);
    check(api_.cuGraphInstantiateWithFlags(&executable_, graph_, 0), "cuGraphInstantiate");
  }

  void change(size_t number, const Launch& launch, std::span<const Argument> arguments) override {
    const ContextGuard guard(context_);
    const Nodes& nodes = launches_[number];
    if (nodes.zeroing != nullptr) {
      const CUDA_MEMSET_NODE_PARAMS zeroing = describe_zeroing(launch);
      check(api_.cuGraphExecMemsetNodeSetParams(executable_, nodes.zeroing, &zeroing, context_),
            "cuGraphExecMemsetNodeSetParams");
    }
    ArgumentPointers pointers(launch, arguments);
    const CUDA_KERNEL_NODE_PARAMS kernel = describe(launch, pointers);
    check(api_.cuGraphExecKernelNodeSetParams(executable_, nodes.kernel, &kernel),
          "cuGraphExecKernelNodeSetParams");
  }

  void change(size_t number, const Copy& copy) override {
    const ContextGuard guard(context_);
    const CUDA_MEMCPY3D described = describe(copy);
    check(api_.cuGraphExecMemcpyNodeSetParams(executable_, copies_[number], &described, context_),
          "cuGraphExecMemcpyNodeSetParams");
  }

  void launch(void* stream) override {
    const ContextGuard guard(context_);
    check(api_.cuGraphLaunch(executable_, static_cast<CUstream>(stream)), "cuGraphLaunch");
  }

 private:
  struct Nodes {
    CUgraphNode zeroing = nullptr;
    CUgraphNode kernel = nullptr;
  };

  CUresult end_capture(CUstream stream) {
    CUgraph ended = nullptr;
    const CUresult result = api_.cuStreamEndCapture(stream, &ended);
    graph_ = ended;
    return result;
  }

  /// With `early`, the node may start as soon as a kernel in front of it says so.
  void append(CUgraphNode node, bool early) {
    for (CUgraphNode before : tail_) {
      CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
      check(api_.cuGraphNodeGetType(before, &type), "cuGraphNodeGetType");
      CUgraphEdgeData edge{};
      if (early && tail_.size() == 1 && type == CU_GRAPH_NODE_TYPE_KERNEL) {
        edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
        edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
      }
      check(api_.cuGraphAddDependencies_v2(graph_, &before, &node, &edge, 1),
            "cuGraphAddDependencies");
    }
    tail_ = {node};
  }

  const GraphDriver& api_ = graph_driver();
  CUcontext context_;
  CUgraph graph_ = nullptr;
  CUgraphExec executable_ = nullptr;
  std::vector<CUgraphNode> tail_;
  std::vector<Nodes> launches_;
  std::vector<CUgraphNode> copies_;
};

}  // namespace

std::unique_ptr<CommandGraph> make_cuda_graph(CUcontext context) {
  return std::make_unique<CudaGraph>(context);
}

}  // namespace jitfuse::device
