#include "harness/run/file_stops.h"

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

namespace ckptcheck {
namespace {

// Empty if nothing has happened. A file that is watched by itself has no name in its events.
std::optional<Words> take_events(int descriptor) {
  std::optional<Words> files;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = read(descriptor, buffer.data(), buffer.size())) > 0;) {
    if (!files) files.emplace();
    inotify_event event{};
    for (std::size_t at = 0; std::cmp_less(at, size); at += sizeof event + event.len) {
      std::memcpy(&event, &buffer.at(at), sizeof event);
      if (event.len > 0 || (event.mask & IN_OPEN) != 0)
        files->emplace_back(event.len > 0 ? &buffer.at(at + sizeof event) : "");
    }
  }
  return files;
}

}  // namespace

FileStops::FileStops(const RunResult& run, const TrainerFile& trainer, const TrainerTraits& traits,
                     const LogWatch& logs, Locate locate)
    : run_(run),
      locate_(std::move(locate)),
      trainer_(trainer),
      logs_(logs),
      traits_(traits),
      logged_(run.start),
      events_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {
  if (events_ < 0) fail_system_call(run.working, "cannot watch it");
  if (!trainer.logs_losses()) write_file(run.trace_file(), "");
  if (!trainer.metrics && trainer.logs_losses()) write_file(run.log(), "");
  add_watches(run.working);
}

FileStops::~FileStops() { close(events_); }

void FileStops::stop_at_opening(const fs::path& file) const {
  inotify_add_watch(events_, file.c_str(), IN_OPEN | IN_ONESHOT);
}

bool FileStops::ask(const ProcessTree& tree, const std::function<bool(const Words&)>& decide) {
  if (!std::exchange(armed_, true)) {
    const f_owner_ex group{F_OWNER_PGRP, tree.leader};
    fcntl(events_, F_SETOWN_EX, &group);
    fcntl(events_, F_SETSIG, SIGSTOP);
    fcntl(events_, F_SETFL, O_NONBLOCK | O_ASYNC);
  }
  const std::optional<Words> files = take_events(events_);
  if (files) {
    killpg(tree.leader, SIGSTOP);
    add_watches(run_.working);
    if (decide(*files)) return stirred_before_ = true;
  }
  // The kernel's signal may come just after its event was read, so one more follows the last event.
  if (files || stirred_before_) {
    if (int waiting = 0; ioctl(events_, FIONREAD, &waiting) != 0 || waiting == 0)
      killpg(tree.leader, SIGCONT);
  }
  stirred_before_ = files.has_value();
  return false;
}

void FileStops::end(const ProcessTree& tree) {
  fcntl(events_, F_SETFL, O_NONBLOCK);
  killpg(tree.leader, SIGCONT);
}

void FileStops::add_watches(const fs::path& folder) const {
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

std::int64_t FileStops::logged_step() {
  if (!trainer_.logs_losses()) return run_.start + std::ssize(read_trace(run_.trace_file(), true).steps);
  try {
    const std::vector<LoggedLoss> losses = logs_.own_rows(run_, run_.working, trainer_, true, locate_).losses;
    if (!losses.empty()) logged_ = traits_.step_of(losses.back().step);
  } catch (const Error&) {
    return logged_;  // it is being written again, and is read once more when the run is over
  }
  return logged_;
}

}  // namespace ckptcheck
