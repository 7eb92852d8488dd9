// Saving and loading 1 GiB of weights and moments: checkpoint_bench FOLDER. It leaves the checkpoint in
// FOLDER, where testing/bench/checkpoint.py times safetensors on the same tensors.
#include <benchmark/benchmark.h>

#include <fstream>

#include "reference_impl/backend/cpu/cpu_backend.h"
#include "reference_impl/train/load.h"
#include "reference_impl/train/save.h"

namespace ckptcheck::reference {
namespace {

double mebibytes(std::string_view field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stod(line.substr(field.size())) / 1024;
  }
  throw Error("/proc/self/status: has no {}", field);
}

// Times `action`, and counts how far it raises the peak of resident memory.
void measure(benchmark::State& state, const std::function<void()>& prepare,
             const std::function<void()>& action) {
  write_file("/proc/self/clear_refs", "5");  // forgets the peak so far
  const double before = mebibytes("VmRSS:");
  while (state.KeepRunning()) {
    state.PauseTiming();
    prepare();
    state.ResumeTiming();
    action();
  }
  state.counters["extra_MiB"] = mebibytes("VmHWM:") - before;
}

// Benchmarks are registered before `main`, so they find their subject here.
Training* training = nullptr;
fs::path checkpoint;

void saving(benchmark::State& state) {
  const auto clear = [] {
    fs::remove_all(checkpoint);
    File::open(checkpoint.parent_path()).sync();
  };
  measure(state, clear, [] { write_checkpoint(outgoing(*training, {}), checkpoint); });
}

void loading(benchmark::State& state) {
  const auto resume = [] {
    load(*training, {read_checkpoint(checkpoint)}, LoadScope::kEverything, {}, [](const LoadReport&) {});
  };
  measure(state, [] {}, resume);
}

void three_times(benchmark::internal::Benchmark* each) {
  each->Iterations(1)->Repetitions(3)->UseRealTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK(saving)->Name("save")->Apply(three_times);
BENCHMARK(loading)->Name("load")->Apply(three_times);

void run_all(const fs::path& folder) {
  const std::unique_ptr<Backend> backend = make_cpu_backend();
  const ModelConfig config{
      .vocab = 10320, .width = 1024, .mlp = 2816, .layers = 7, .heads = 16, .kv_heads = 4};
  Training subject(*backend, config, {.batch_size = 1}, built_in_tokens(config.vocab), {});
  subject.advance();  // so that the moments are not zeros
  training = &subject;
  checkpoint = folder / "checkpoint";
  benchmark::RunSpecifiedBenchmarks();
  training = nullptr;
}

}  // namespace
}  // namespace ckptcheck::reference

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  if (argc != 2) throw ckptcheck::Error("give a folder with 1 GiB free");
  ckptcheck::reference::run_all(argv[1]);
  benchmark::Shutdown();
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 2;
}
