#include "harness/run/observations.h"

namespace ckptcheck {
namespace {

using Traces = std::vector<Trace>;

fs::path file_of_rank(const RunResult& run, std::int64_t rank) {
  return rank == 0 ? run.trace_file() : fs::path(fmt::format("{}.{}", run.trace_file().string(), rank));
}

bool has_content(const fs::path& file) { return fs::exists(file) && fs::file_size(file) > 0; }

Traces own_traces(const RunResult& run, bool cut_short) {
  Traces traces;
  while (has_content(file_of_rank(run, std::ssize(traces)))) {
    const std::int64_t rank = std::ssize(traces);
    traces.push_back(read_trace(file_of_rank(run, rank), cut_short));
    traces.back().rank = rank;
  }
  if (!traces.empty() && !cut_short && traces.front().ranks.value_or(0) > std::ssize(traces))
    throw Error("{}: rank {} wrote no trace", file_of_rank(run, std::ssize(traces)).string(), traces.size());
  return traces;
}

// Any process that made an optimizer leaves a file, so of those with one rank the one that trained counts.
Traces probe_traces(RunResult& run, bool cut_short) {
  std::map<std::int64_t, std::pair<Trace, fs::path>> by_rank;
  for (const fs::path& file : entries_now(run.probe_folder())) {
    if (file.extension() != ".jsonl") continue;
    Trace trace = read_trace(file, true);
    if (!trace.probe) continue;
    const auto known = by_rank.find(trace.rank);
    const bool rival = known != by_rank.end() && !known->second.first.steps.empty();
    if (trace.probe->blind) run.blind = "it met an error, " + *trace.probe->blind;
    if (rival && !trace.steps.empty())
      run.blind = fmt::format("two processes trained as rank {}", trace.rank);
    if (!rival) by_rank.insert_or_assign(trace.rank, std::pair(trace, file));
  }
  Traces traces;
  for (auto& [rank, found] : by_rank) {
    fs::rename(found.second, file_of_rank(run, rank));
    traces.push_back(std::move(found.first));
  }
  if (!traces.empty() && !cut_short && traces.front().ranks.value_or(0) > std::ssize(traces)) {
    run.blind = fmt::format("it saw {} of {} ranks; pass PYTHONPATH and CKPTCHECK_PROBE on to all",
                            traces.size(), *traces.front().ranks);
  }
  return run.blind ? Traces{} : traces;
}

void read_traces(RunResult& run, const RunResult* parent, bool cut_short) {
  Traces traces = own_traces(run, cut_short);
  if (traces.empty()) {
    traces = probe_traces(run, cut_short);
    // A script that updates its weights by hand shows the probe no step. Its load may still explain a crash.
    const bool expects_steps = parent != nullptr ? parent->is_probed() : run.plan->steps() == 0;
    if (!traces.empty() && traces.front().steps.empty() && !expects_steps && !cut_short) traces.clear();
  }
  if (traces.empty()) return;
  run.trace = std::move(traces.front());
  run.other_ranks.assign(std::make_move_iterator(traces.begin() + 1), std::make_move_iterator(traces.end()));
}

}  // namespace

void read_observations(RunResult& run, const RunResult* parent, const TrainerFile& trainer,
                       TrainerTraits& traits) {
  const bool cut_short = !run.exit.succeeded() || run.was_ended();
  read_traces(run, parent, cut_short);
  run.logs_every_step = traits.logs_every_step;
  if (!trainer.metrics || !fs::exists(run.written(*trainer.metrics))) return;
  std::vector<LoggedLoss>& metrics = run.metrics = read_metrics(run.written(*trainer.metrics), cut_short);
  // The first fresh run shows how the trainer counts. A step 0 alone may be an evaluation before training.
  if (!traits.counts_from_zero.has_value() && !run.spec().resume && !cut_short && !metrics.empty()) {
    const std::int64_t stop = run.plan->stop;
    const bool from_zero = logs_all(metrics, 0, stop - 1) && metrics.back().step < stop;
    traits.counts_from_zero = from_zero;
    traits.logs_every_step = stop > 1 && (from_zero || logs_all(metrics, 1, stop));
  }
  for (LoggedLoss& logged : metrics) logged.step += traits.counts_from_zero.value_or(false) ? 1 : 0;
}

}  // namespace ckptcheck
