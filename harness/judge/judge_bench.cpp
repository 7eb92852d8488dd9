// How the time to judge grows with the steps, while an idle RNG differs at every one: docs/performance.md.

#include <benchmark/benchmark.h>

#include <chrono>

#include "harness/judge/records_test.h"

namespace ckptcheck {
namespace {

Records with_an_idle_generator(std::int64_t steps) {
  Records records(steps / 2, steps);
  records.probe_all();
  for (Record* run : records.all()) {
    const Value state = run->name + run->live.string();
    for (Step& step : run->trace->steps)
      step.inputs[Component::kRng]["python"] = step.after.state[Component::kRng]["python"] = state;
  }
  return records;
}

double seconds_to_judge(Records& records, int times) {
  const auto began = std::chrono::steady_clock::now();
  for (int i = 0; i < times; ++i) {
    if (records.judged().status() != Status::kPass) throw Error("the exact resume does not pass");
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count() / times;
}

void ten_times_the_steps(benchmark::State& state) {
  Records few = with_an_idle_generator(state.range(0));
  Records many = with_an_idle_generator(10 * state.range(0));
  double least_of_few = 1e9;
  double least_of_many = 1e9;
  while (state.KeepRunning()) {
    least_of_few = std::min(least_of_few, seconds_to_judge(few, 10));
    least_of_many = std::min(least_of_many, seconds_to_judge(many, 1));
  }
  state.counters["ratio"] = least_of_many / least_of_few;
  state.counters["goal"] = 12;
}

BENCHMARK(ten_times_the_steps)->Arg(1000)->Arg(5000)->Iterations(15)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace ckptcheck

BENCHMARK_MAIN();
