#include <benchmark/benchmark.h>

#include "reference_impl/backend/cpu/cpu_backend.h"
#include "reference_impl/backend/cuda/cuda_backend.h"
#include "reference_impl/model/compiled.h"
#include "reference_impl/train/training.h"

// The time of one whole step, up to reading its loss. testing/bench/step.py times the same models in PyTorch.
namespace ckptcheck::reference {
namespace {

using MakeBackend = std::unique_ptr<Backend> (*)(const BackendOptions&);

struct Workload {
  ModelConfig config;
  Settings settings;
};

Workload tiny() { return {{.vocab = 67, .width = 48, .mlp = 100}, {.batch_size = 3, .seq_len = 13}}; }

Workload five_million() {
  return {{.vocab = 4096, .width = 256, .mlp = 688, .layers = 4, .heads = 8, .kv_heads = 4},
          {.batch_size = 4, .seq_len = 128}};
}

// The library reports a benchmark's error, but not in its exit code.
bool failed = false;

void step(benchmark::State& state, const Workload& workload, MakeBackend make) {
  const bool compile = state.range(0) != 0;
  try {
    const std::unique_ptr<Backend> backend = make({});
    Tokens tokens(1 << 16);
    for (std::size_t i = 0; i < tokens.size(); ++i)
      tokens[i] = static_cast<std::int32_t>(i * i % workload.config.vocab);
    Training training(*backend, workload.config, workload.settings, tokens, {});
    if (compile) training.tasks[0] = std::make_shared<Compiled>(*backend, training.tasks[0]);
    training.advance().pass->loss.read();  // allocates, and records
    for ([[maybe_unused]] const auto iteration : state)
      benchmark::DoNotOptimize(training.advance().pass->loss.read());
    state.SetLabel(backend->name());
  } catch (const Error& error) {
    state.SkipWithError(error.what());
    failed = true;
  }
}

void both_ways(benchmark::internal::Benchmark* each) {
  each->ArgName("compiled")->Arg(0)->Arg(1)->UseRealTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(step, tiny_cpu, tiny(), make_cpu_backend)->Apply(both_ways);
BENCHMARK_CAPTURE(step, tiny_cuda, tiny(), make_cuda_backend)->Apply(both_ways);
BENCHMARK_CAPTURE(step, 5M_cpu, five_million(), make_cpu_backend)->Apply(both_ways);
BENCHMARK_CAPTURE(step, 5M_cuda, five_million(), make_cuda_backend)->Apply(both_ways);

}  // namespace
}  // namespace ckptcheck::reference

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  const std::size_t ran = benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return ran == 0 || ckptcheck::reference::failed ? 1 : 0;
}
