#include <benchmark/benchmark.h>

#include "reference_impl/backend/cpu/cpu_backend.h"
#include "reference_impl/backend/cuda/cuda_backend.h"
#include "reference_impl/model/compiled.h"
#include "reference_impl/train/training.h"

// The time of one whole step, up to reading its loss. step_bench.py times the same models in PyTorch.
namespace ckptcheck::reference {
namespace {

using MakeBackend = std::unique_ptr<Backend> (*)(const BackendOptions&);

struct Workload {
  const char* name;
  ModelConfig config;
  Settings settings;
};

void time_steps(benchmark::State& state, MakeBackend make, const Workload& workload, bool compile) {
  try {
    const std::unique_ptr<Backend> backend = make({});
    Tokens tokens(1 << 16);
    for (std::size_t i = 0; i < tokens.size(); ++i)
      tokens[i] = static_cast<std::int32_t>(i * i % workload.config.vocab);
    Training training(*backend, workload.config, workload.settings, tokens, {});
    if (compile) training.tasks[0] = std::make_shared<Compiled>(*backend, training.tasks[0]);
    training.advance().pass->loss.read();  // allocates, and records
    for ([[maybe_unused]] const auto step : state)
      benchmark::DoNotOptimize(training.advance().pass->loss.read());
    state.SetLabel(backend->name());
  } catch (const Error& error) {
    state.SkipWithError(error.what());
  }
}

}  // namespace
}  // namespace ckptcheck::reference

int main(int argc, char** argv) {
  using namespace ckptcheck::reference;
  benchmark::Initialize(&argc, argv);
  const std::vector<Workload> workloads{
      {"tiny", {.vocab = 67, .width = 48, .mlp = 100}, {.batch_size = 3, .seq_len = 13}},
      {"5M",
       {.vocab = 4096, .width = 256, .mlp = 688, .layers = 4, .heads = 8, .kv_heads = 4},
       {.batch_size = 4, .seq_len = 128}}};
  for (const Workload& workload : workloads) {
    for (const auto& [device, make] :
         {std::pair<const char*, MakeBackend>{"cpu", make_cpu_backend}, {"cuda", make_cuda_backend}}) {
      for (const bool compile : {false, true}) {
        const std::string name =
            fmt::format("{}/{}/{}", workload.name, device, compile ? "compiled" : "plain");
        // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the library owns what it registers
        benchmark::RegisterBenchmark(name.c_str(), time_steps, make, workload, compile)
            ->UseRealTime()
            ->Unit(benchmark::kMillisecond);
      }
    }
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
