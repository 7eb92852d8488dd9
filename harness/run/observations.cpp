#include "harness/run/observations.h"

#include "harness/formats/json.h"
#include "harness/record/shards.h"
#include "harness/run/file_list.h"
#include "harness/run/file_watch.h"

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

bool is_cut_short(const RunResult& run) { return !run.exit.succeeded() || run.was_ended; }

void take(RunResult& run, Traces traces) {
  if (traces.empty()) return;
  join_shards(traces);
  run.trace = std::move(traces.front());
  run.other_ranks.assign(std::make_move_iterator(traces.begin() + 1), std::make_move_iterator(traces.end()));
}

}  // namespace

void collect_traces(RunResult& run) {
  Traces traces = own_traces(run, is_cut_short(run));
  if (traces.empty()) {
    traces = probe_traces(run, is_cut_short(run));
    // A script that updates its weights by hand shows the probe no step. Its load may still explain a crash.
    const RunResult* parent = run.request.parent;
    const bool expects_steps = parent != nullptr ? parent->is_probed() : run.steps() == 0;
    if (!traces.empty() && traces.front().steps.empty() && !expects_steps &&
        (!is_cut_short(run) || traces.front().is_of_jax()))
      traces.clear();
  }
  take(run, std::move(traces));
}

void read_kept_traces(RunResult& run) {
  // A run that died may lack the traces of some ranks.
  std::map<std::int64_t, Trace> by_rank;
  const std::string stem = run.trace_file().filename();
  for (const fs::path& file : entries_now(run.folder)) {
    const std::string name = file.filename();
    if (!name.starts_with(stem) || !has_content(file)) continue;
    const std::string rank = name == stem ? "0" : name.substr(stem.size() + 1);
    if (is_digits(rank) && rank.size() < 10)
      by_rank[std::stoll(rank)] = read_trace(file, is_cut_short(run) || !read_file(file).ends_with("}"));
  }
  if (by_rank.empty())
    throw Error("{}: is missing, so the kept folder is not whole", run.trace_file().string());
  Traces traces;
  for (auto& [rank, trace] : by_rank) traces.emplace_back(std::move(trace)).rank = rank;
  take(run, std::move(traces));
}

void collect_losses(RunResult& run, const TrainerFile& trainer, const LogWatch& logs) {
  try {
    LogWatch::Rows rows = logs.own_rows(run, run.written(), trainer, is_cut_short(run));
    run.metrics = std::move(rows.losses);
    run.rewrote_log = rows.rewritten;
  } catch (const AmbiguousColumns&) {
    // A trace carries the verdict without the log.
    if (!run.trace) throw;
  }
}

bool logs_past_an_early_stop(const RunResult& run) {
  return !run.resumes && !is_cut_short(run) && run.stop < run.total && !run.metrics.empty() &&
         run.metrics.back().step > run.stop;
}

void count_in_steps(RunResult& run, const TrainerTraits& traits) {
  for (LoggedLoss& logged : run.metrics) logged.step = traits.step_of(logged.step);
}

void complete_record(RunResult& run, const TrainerFile& trainer, TrainerTraits& traits) {
  run.files = list_files(run, trainer);
  if (const fs::path steps = run.probe_folder() / "steps"; fs::exists(steps)) {
    const Value count = read_json(steps);
    run.counted_steps = Node(count, steps.string()).integer(0);
  }
  run.censuses = read_censuses(run.probe_folder());
  run.file_with_checksum = checksums_of(run.written(), entries_under(run.written()));
  if (run.saved) run.last_save = run.saved->relative;
  run.logs_every_step = traits.logs_every_step;

  const std::vector<LoggedLoss>& metrics = run.metrics;
  // The first fresh run shows how the trainer counts. A step 0 alone may be an evaluation before training.
  if (!traits.counts_from_zero.has_value() && !run.resumes && !is_cut_short(run) && !metrics.empty() &&
      !logs_past_an_early_stop(run)) {
    const std::int64_t last = metrics.back().step;
    // It may count samples, or the batches of a step that is an epoch.
    const bool is_finer = run.stop == run.total && last >= 2 * run.stop - 1;
    const bool from_zero =
        is_finer ? metrics.front().step == 0 && (last + 1) % run.stop == 0 && last % run.stop != 0
                 : logs_all(metrics, 0, run.stop - 1) && last < run.stop;
    const std::int64_t counted = last + (from_zero ? 1 : 0);
    traits.counts_from_zero = from_zero;
    if (is_finer && counted % run.stop == 0) traits.counts_per_step = counted / run.stop;
    count_in_steps(run, traits);
    traits.logs_every_step = run.stop > 1 && logs_all(metrics, 1, run.stop);
    return;
  }
  count_in_steps(run, traits);
}

}  // namespace ckptcheck
