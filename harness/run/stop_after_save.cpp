#include "harness/run/stop_after_save.h"

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <thread>

namespace ckptcheck {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

class Saves {
 public:
  Saves(const RunResult& run, const TrainerFile& trainer, const Locate& locate)
      : pattern_(trainer.checkpoint, trainer.metrics, locate),
        locate_(locate),
        live_(run.working),
        seen_(pattern_.find(live_)) {}

  // The checkpoint that changed since the last call, if one did.
  std::optional<Saved> look() {
    const std::vector<Saved> before = std::exchange(seen_, pattern_.find(live_));
    return latest_change(before, seen_);
  }

  bool is_open(const Saved& saved, const ProcessTree& tree) const {
    const std::vector<fs::path> open = tree.files_being_written();
    return std::any_of(saved.stamps.begin(), saved.stamps.end(), [&](const auto& stamp) {
      std::error_code gone;
      // Under an overlay, an open file goes by the name that the run sees.
      const std::string name = fs::weakly_canonical(locate_(stamp.first), gone);
      return std::any_of(open.begin(), open.end(),
                         [&](const fs::path& file) { return name.ends_with(file.native()); });
    });
  }

 private:
  CheckpointPattern pattern_;
  Locate locate_;
  fs::path live_;
  std::vector<Saved> seen_;
};

constexpr auto kLongestWait = 30s;

// Another process may still be writing it.
bool settles(Saves& saves, Saved saved, const ProcessTree& tree, bool is_traced) {
  const auto quiet = tree.members().size() > (is_traced ? 2 : 1) ? 500ms : 0ms;
  for (const auto start = Clock::now(); Clock::now() - start < kLongestWait && interrupt_signal() == 0;) {
    std::this_thread::sleep_for(quiet + 10ms);
    const std::optional<Saved> again = saves.look();
    if (!again && !saves.is_open(saved, tree)) return true;
    saved = again.value_or(saved);
  }
  return false;
}

// The probe's files are named RANK-NUMBER.
std::vector<fs::path> markers_in(const fs::path& folder, std::string_view extension) {
  std::vector<fs::path> markers = entries_now(folder);
  std::erase_if(markers, [&](const fs::path& file) { return file.extension() != extension; });
  return markers;
}

std::int64_t number_of(const fs::path& marker) {
  const std::string name = marker.stem();
  return std::stoll(name.substr(name.find('-') + 1));
}

// The probe holds every rank between two updates, so no step is under way when the checkpoint is looked at.
class AtPauses {
 public:
  AtPauses(const StopRule& rule, RunResult& run, Saves saves, bool is_traced)
      : rule_(rule), run_(run), saves_(std::move(saves)), is_traced_(is_traced) {}

  bool operator()(const ProcessTree& tree) {
    const std::vector<fs::path> paused = markers_in(run_.probe_folder(), ".paused");
    if (paused.empty()) waiting_since_ = Clock::now();
    // One stage of a pipeline cannot begin its step while the stage before it is held.
    if (paused.empty() || (paused.size() < rule_.ranks && Clock::now() - waiting_since_ < kLongestWait))
      return false;
    const std::int64_t updates = number_of(paused.front());
    const std::optional<Saved> saved = saves_.look();
    const bool too_early = rule_.runs_free && saved && saved->step.value_or(run_.stop) < run_.stop;
    if (saved && !too_early && updates >= rule_.updates && settles(saves_, *saved, tree, is_traced_)) {
      run_.step_at_save = run_.start + updates;
      return true;
    }
    for (const fs::path& file : paused) fs::remove(file);
    waiting_since_ = Clock::now();
    return false;
  }

 private:
  StopRule rule_;
  RunResult& run_;
  Saves saves_;
  bool is_traced_;
  Clock::time_point waiting_since_ = Clock::now();
};

// The kernel stops the trainer whenever it makes or closes a file or logs a step, however fast it runs. A
// save is complete once a step is logged after it.
class AtFileEvents {
 public:
  AtFileEvents(const StopRule& rule, RunResult& run, const TrainerFile& trainer, const TrainerTraits& traits,
               const LogWatch& logs, const Locate& locate)
      : files_(rule.files),
        run_(run),
        locate_(locate),
        trainer_(trainer),
        logs_(logs),
        traits_(traits),
        saves_(run, trainer, locate),
        events_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {
    if (events_ < 0) fail_system_call(run.working, "cannot watch it");
    if (!trainer.logs_losses()) write_file(run.trace_file(), "");
    if (!trainer.metrics && trainer.logs_losses()) write_file(run.log(), "");
    add_watches(run.working);
  }
  AtFileEvents(const AtFileEvents&) = delete;
  AtFileEvents& operator=(const AtFileEvents&) = delete;
  ~AtFileEvents() { close(events_); }

  bool operator()(const ProcessTree& tree) {
    if (!std::exchange(armed_, true)) {
      const f_owner_ex group{F_OWNER_PGRP, tree.leader};
      fcntl(events_, F_SETOWN_EX, &group);
      fcntl(events_, F_SETSIG, SIGSTOP);
      fcntl(events_, F_SETFL, O_NONBLOCK | O_ASYNC);
    }
    std::array<char, 4096> ignored{};
    bool stirred = false;
    while (read(events_, ignored.data(), ignored.size()) > 0) stirred = true;
    if (stirred) {
      killpg(tree.leader, SIGSTOP);
      add_watches(run_.working);
      if (is_complete(tree)) return true;
    }
    // The kernel's signal may come just after its event was read, so one more follows the last event.
    if (stirred || std::exchange(stirred_before_, false)) {
      if (int waiting = 0; ioctl(events_, FIONREAD, &waiting) != 0 || waiting == 0)
        killpg(tree.leader, SIGCONT);
    }
    stirred_before_ = stirred;
    return false;
  }

 private:
  void add_watches(const fs::path& folder) const {
    if (folder == run_.working) {
      if (!trainer_.logs_losses()) inotify_add_watch(events_, run_.trace_file().c_str(), IN_MODIFY);
      for (const auto& [name, log] : logs_of(run_, run_.working, trainer_, locate_))
        inotify_add_watch(events_, log.c_str(), IN_MODIFY);
    }
    if (inotify_add_watch(events_, folder.c_str(),
                          IN_CREATE | IN_CLOSE_WRITE | IN_MOVED_TO | IN_ONLYDIR | IN_DONT_FOLLOW) < 0)
      return;
    for (const fs::path& entry : entries_now(folder)) add_watches(entry);
  }

  std::int64_t logged_step() {
    if (!trainer_.logs_losses()) return run_.start + std::ssize(read_trace(run_.trace_file(), true).steps);
    try {
      const std::vector<LoggedLoss> losses =
          logs_.own_rows(run_, run_.working, trainer_, true, locate_).losses;
      if (!losses.empty()) logged_ = traits_.step_of(losses.back().step);
    } catch (const Error&) {
      return logged_;  // it is being written again, and is read once more when the run is over
    }
    return logged_;
  }

  bool is_complete(const ProcessTree& tree) {
    if (const auto changed = saves_.look()) {
      run_.step_at_save = logged_step();
      // A script may save a step before it logs it.
      const bool late_enough = changed->step.value_or(run_.step_at_save + 1) >= run_.stop;
      pending_ = late_enough ? changed : std::nullopt;
      return false;
    }
    return pending_ && pending_->stamps.size() >= files_ && logged_step() > run_.step_at_save &&
           !saves_.is_open(*pending_, tree);
  }

  std::size_t files_;
  RunResult& run_;
  Locate locate_;
  const TrainerFile& trainer_;
  const LogWatch& logs_;
  std::int64_t logged_ = run_.start;
  const TrainerTraits& traits_;
  Saves saves_;
  int events_;
  bool armed_ = false;
  bool stirred_before_ = false;
  std::optional<Saved> pending_;
};

}  // namespace

Watch stop_at_the_total(RunResult& run, const TrainerFile& trainer, const Locate& locate, bool is_traced) {
  return [&run, is_traced, saves = Saves(run, trainer, locate)](const ProcessTree& tree) mutable {
    const std::vector<fs::path> ended = markers_in(run.probe_folder(), ".ended");
    // A request reaches the ranks in different steps, and the others then wait for the first.
    if (ended.empty() || (std::ssize(ended) < number_of(ended.front()) && !run.plan().discovers))
      return false;
    if (const auto saved = saves.look()) settles(saves, *saved, tree, is_traced);
    return run.was_ended_at_total = true;
  };
}

Watch stop_after_a_save(const StopRule& rule, RunResult& run, const TrainerFile& trainer,
                        const TrainerTraits& traits, const LogWatch& logs, const Locate& locate,
                        bool is_traced) {
  if (rule.updates) return AtPauses(rule, run, Saves(run, trainer, locate), is_traced);
  return [watch = std::make_shared<AtFileEvents>(rule, run, trainer, traits, logs, locate)](
             const ProcessTree& tree) { return (*watch)(tree); };
}

}  // namespace ckptcheck
