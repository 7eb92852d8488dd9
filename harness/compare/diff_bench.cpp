// `diff` on checkpoints of 1 GiB in the page cache, against the least that reading them can cost: two threads
// of pread and memcmp. Every iteration times both, so `ratio` comes from one run.
#include <benchmark/benchmark.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <thread>

#include "harness/compare/diff.h"
#include "harness/formats/safetensors.h"
#include "harness/tree/recode.h"
#include "testing/archive.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

constexpr int kIterations = 9;

// Values between 0.5 and 1. Two variants differ in every element, even as BF16.
Tensor noise(std::int64_t elements, std::uint32_t variant) {
  return {DType::kF32, {elements / 1024, 1024}, [variant](std::uint64_t offset, std::span<std::byte> into) {
            for (std::size_t at = 0; at < into.size(); at += 4) {
              const std::uint32_t bits = 0x3F000000U +
                                         (static_cast<std::uint32_t>(offset + at) * 2654435761U >> 10U) +
                                         (variant << 18U);
              std::memcpy(&into[at], &bits, 4);
            }
          }};
}

bool floor_finds_equal(const fs::path& a, const fs::path& b) {
  constexpr std::size_t kStep = std::size_t{128} << 10U;
  const File first = File::open(a);
  const File second = File::open(b);
  std::atomic<bool> equal = true;
  const auto half = [&](std::uint64_t begin, std::uint64_t end) {
    std::vector<std::byte> x(kStep), y(kStep);
    for (std::uint64_t at = begin; at < end; at += kStep) {
      const std::size_t size = std::min(kStep, end - at);
      first.read(at, std::span(x).first(size));
      second.read(at, std::span(y).first(size));
      if (std::memcmp(x.data(), y.data(), size) != 0) equal = false;
    }
  };
  const std::uint64_t middle = first.size() / 2 / kStep * kStep;
  std::thread other(half, 0, middle);
  half(middle, first.size());
  other.join();
  return equal;
}

// Returns its peak memory in MiB.
double run_program(Words words, int expected_exit) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  int status = -1;
  rusage usage{};
  if (posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ) == 0)
    wait4(child, &status, 0, &usage);
  posix_spawn_file_actions_destroy(&actions);
  if (!WIFEXITED(status) || WEXITSTATUS(status) != expected_exit)
    throw Error("{} did not exit with {}", join(words, " "), expected_exit);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

// A checkpoint, its copy, and one in which every element differs.
struct Files {
  Files(bool as_torch, DType dtype) {
    for (const auto& [name, variant] : {std::pair{"a", 0}, {"same", 0}, {"other", 1}}) {
      Tree tree;
      for (int i = 0; i < 64; ++i)
        tree[fmt::format("layers.{}.weight", i)] =
            cast(noise((std::int64_t{16} << 20) / static_cast<std::int64_t>(size_of(dtype)), variant), dtype);
      as_torch ? write_torch(scratch / name, tree) : write_safetensors(tree, scratch / name);
      File::open(scratch / name).sync();
    }
  }

  Scratch scratch;
};

double seconds_of(const std::function<void()>& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

struct Subject {
  const char* name;
  bool equal;
  Words command;  // empty for the library's own function
};

const std::vector<Subject>& subjects() {
  static const std::string kProgram = program_path("ckptcheck");
  static const std::vector<Subject> kSubjects{
      {"equal, library", true, {}},
      {"equal, process", true, {kProgram, "diff"}},
      {"all differ, library", false, {}},
      {"all differ, process", false, {kProgram, "diff"}},
      {"all differ, --rtol", false, {kProgram, "diff", "--rtol", "1e-5"}},
      {"equal, cmp", true, {"cmp"}}};
  return kSubjects;
}

// Returns a process's peak memory in MiB.
double run(const Subject& subject, const Scratch& in) {
  const fs::path b = in / (subject.equal ? "same" : "other");
  if (subject.command.empty()) {
    if (diff_checkpoints(in / "a", b, {}).differences.size() != (subject.equal ? 0 : 64))
      throw Error("the diff is wrong");
    return 0;
  }
  Words words = subject.command;
  words.insert(words.end(), {in / "a", b});
  return run_program(words, subject.equal ? 0 : 1);
}

void diff(benchmark::State& state, bool as_torch, DType dtype) {
  static std::optional<std::pair<bool, DType>> kind;
  static std::optional<Files> files;
  if (kind != std::pair(as_torch, dtype)) files.emplace(as_torch, dtype);
  kind = {as_torch, dtype};
  const Scratch& in = files->scratch;
  const Subject& subject = subjects().at(state.range(0));
  std::vector<double> floors, times;
  double peak = 0;
  while (state.KeepRunning()) {
    floors.push_back(seconds_of([&] { benchmark::DoNotOptimize(floor_finds_equal(in / "a", in / "same")); }));
    times.push_back(seconds_of([&] { peak = std::max(peak, run(subject, in)); }));
    state.SetIterationTime(times.back());
  }
  state.SetLabel(subject.name);
  state.counters["floor_s"] = median(floors);
  state.counters["ratio"] = median(times) / median(floors);
  if (peak > 0) state.counters["peak_MiB"] = peak;
}

void every_subject(benchmark::internal::Benchmark* each) {
  each->DenseRange(0, static_cast<int>(subjects().size()) - 1)
      ->Iterations(kIterations)
      ->UseManualTime()
      ->Unit(benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(diff, safetensors_f32, false, DType::kF32)->Apply(every_subject);
BENCHMARK_CAPTURE(diff, torch_f32, true, DType::kF32)->Apply(every_subject);
BENCHMARK_CAPTURE(diff, safetensors_bf16, false, DType::kBF16)->Apply(every_subject);
BENCHMARK_CAPTURE(diff, safetensors_f16, false, DType::kF16)->Apply(every_subject);

}  // namespace
}  // namespace ckptcheck

BENCHMARK_MAIN();
