#include "harness/run/signal_watch.h"

#include <algorithm>
#include <csignal>

#include "harness/formats/json.h"
#include "harness/launch/log.h"
#include "harness/launch/signals.h"
#include "harness/launch/slurm_jobs.h"
#include "harness/run/file_watch.h"

namespace ckptcheck {

SignalWatch::SignalWatch(RunResult& run, const TrainerFile& trainer, const TrainerTraits& traits,
                         const LogWatch& logs, const Locate& locate)
    : run_(run),
      trainer_(trainer),
      spec_(run.spec().signal.value()),
      rule_(run.request.stop_rule.value().signal.value()),
      pattern_(trainer.checkpoint, trainer.metrics, locate) {
  if (rule_.by_probe) return;
  stops_.emplace(run, trainer, traits, logs, locate);
  for (const Saved& each : spec_.phase == "load" ? pattern_.find(run.working) : std::vector<Saved>{}) {
    for (const auto& [file, stamp] : each.stamps) stops_->stop_at_opening(locate(file));
  }
}

// At the moment for the signal, the probe writes its run's updates into this file, and waits until we have
// removed it.
fs::path SignalWatch::gate(int number) const {
  return run_.probe_folder() / fmt::format("{}.signal", number + 1);
}

bool SignalWatch::operator()(const ProcessTree& tree) {
  const int due = spec_.twice ? 2 : 1;
  if (sent_ < due && rule_.by_probe) at_the_probes_gate(tree);
  if (sent_ < due && stops_ &&
      stops_->ask(tree, [this](const Words& files) { return is_the_moment(files); })) {
    send(tree);
    if (sent_ == due) stops_->end(tree);
  }
  if (sent_ == 0 || (spec_.kills && spec_.lost_rank.empty())) return sent_ > 0;
  const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - first_sent_;
  // The other ranks may go on with the save, until their launcher ends them or they wait for the lost one.
  if (spec_.kills) return waited.count() > trainer_.preemption.value_or(Preemption{}).grace;
  if (waited.count() <= trainer_.preemption.value().grace) return false;
  run_.signal.value().exit.last_words = log_tail(run_.log());
  return run_.signal->is_overdue = true;
}

void SignalWatch::at_the_probes_gate(const ProcessTree& tree) {
  const fs::path marker = gate(sent_);
  // A network file system may remember for long that a name was missing, but it lists a folder anew.
  if (std::ranges::count(entries_now(run_.probe_folder()), marker) == 0) return;
  // The other ranks and the loader's workers go as far as they can, so that a failure repeats.
  wait_until_idle(tree);
  send(tree);
  wait_until_idle(tree);
  if (sent_ == 1) run_.signal.value().saved_in_handler = has_saved();
  fs::remove(marker);
}

bool SignalWatch::is_the_moment(const Words& files) {
  const Words outputs = [&] {
    Words names;
    for (const auto& [name, path] : logs_of(run_, run_.working, trainer_)) names.push_back(path.filename());
    for (const std::string& path : rule_.outputs) names.push_back(fs::path(path).filename());
    return names;
  }();
  const bool saves = std::ranges::any_of(
      files, [&](const std::string& name) { return !name.empty() && !contains(outputs, name); });
  if (sent_ > 0) return saves;
  if (spec_.phase == "load") return contains(files, "");
  return (saves || spec_.phase != "save") &&
         stops_.value().logged_step() - run_.start >= std::max<std::int64_t>(rule_.after, 1);
}

void SignalWatch::send(const ProcessTree& tree) {
  if (sent_++ == 0) {
    SignalOutcome& outcome = run_.signal.emplace();
    if (!spec_.kills && (spec_.phase == "save" || spec_.phase == "evaluation"))
      outcome.sent_after =
          stops_ ? stops_->logged_step() : Node(read_json(gate(0)), gate(0).string()).integer(0);
    if (run_.fetch_objects) run_.fetch_objects();
    checkpoints_ = pattern_.find(run_.working);
    files_ = entries_under(run_.working);
    first_sent_ = std::chrono::steady_clock::now();
  }
  if (!spec_.lost_rank.empty()) {  // the probe kills that, wherever it runs
    if (tree.slurm != nullptr) tree.slurm->expect_their_end();
    return;
  }
  spec_.kills ? tree.kill_members() : send_signal(tree, trainer_.preemption.value().signal, spec_.to_group);
}

bool SignalWatch::has_saved() const {
  if (run_.fetch_objects) run_.fetch_objects();
  return latest_change(checkpoints_, pattern_.find(run_.working)).has_value();
}

void SignalWatch::finish() {
  for (const int number : {0, 1}) fs::remove(gate(number));
  if (!run_.signal || run_.exit.kind == Exit::Kind::kInterrupted) return;
  SignalOutcome& outcome = *run_.signal;
  if (run_.exit.kind == Exit::Kind::kTimedOut) outcome.is_overdue = true;
  if (run_.exit.kind != Exit::Kind::kEnded) outcome.exit = run_.exit;
  outcome.saved = has_saved();
  std::ranges::sort(files_);
  for (const fs::path& file : outcome.saved ? std::vector<fs::path>{} : entries_under(run_.working)) {
    if (!std::ranges::binary_search(files_, file) && file != trainer_.metrics.value_or("") &&
        file.extension() != ".pyc")
      outcome.other_files.push_back(file);
  }
  std::ranges::sort(outcome.other_files);
  run_.exit = {Exit::Kind::kEnded};
}

}  // namespace ckptcheck
