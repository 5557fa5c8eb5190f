// The facts behind `jitfuse.explain`. This header needs nothing of PyTorch's.
#pragma once

#include <map>
#include <set>

#include "plan/observer.h"

namespace jitfuse {

struct Facts {
  struct Operator {
    std::string name;
    SourceLine line;
  };
  /// A launch, or a library step.
  struct Work {
    int region = 0;
    bool backward = false;
    bool library = false;
    std::string name;
    std::string label;
    std::vector<Operator> operators;
    std::string schedule;
    int64_t bytes = 0;
    int64_t blocks = 0;
    int threads = 0;
    std::string source;
    std::string apart;  ///< why it is not fused with the one before it in its plan
  };
  struct Omission {
    Operator what;
    std::string reason;
  };
  struct Compilation {
    int region = 0;
    std::string kind;  ///< "plan", "backward plan" or "kernel"
    std::string reason;
    std::vector<std::string> guards;
  };

  std::vector<std::vector<Operator>> regions;  ///< what their plans have run, by their numbers
  std::vector<Work> work;
  std::vector<Omission> omissions;
  std::vector<Compilation> compilations;
};

class Explainer : public Observer {
 public:
  /// What has happened since the last time. Regions keep their numbers.
  Facts take();

  void left_out(const std::string& name, const Locator& line, const std::string& reason) override;
  void enters(const Bytecode& region) override;
  void planned(const Plan& plan, const std::string& reason) override;
  void runs(const Plan& plan) override;
  void recompiles(const std::string& reason) override;
  void before(const runtime::Step& step, const runtime::Run& run) override;
  void launched(const device::Launch& launch, const compile::Description& kernel,
                const runtime::Run& run) override;
  int place() const override { return region_; }
  void returns_to(int place) override { region_ = place; }

 private:
  Facts facts_;
  std::map<const Bytecode*, int> numbers_;
  std::set<const void*> listed_;  ///< instructions
  int region_ = 0;
  bool backward_ = false;
  const char* apart_ = "";
};

}  // namespace jitfuse
