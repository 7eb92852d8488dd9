#include "harness/crash/record/observer.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "harness/crash/record/io_uring.h"

namespace ckptcheck::crash {
namespace {

using Kind = Call::Kind;
using Stat = std::optional<struct stat>;

Stat stat_of(const fs::path& path, bool follow_link = true) {
  struct stat status{};
  return (follow_link ? ::stat : ::lstat)(path.c_str(), &status) == 0 ? Stat(status) : std::nullopt;
}

struct stat required_stat(const fs::path& path, bool follow_link = true) {
  const Stat status = stat_of(path, follow_link);
  if (!status) fail_system_call(path, "cannot examine");
  return *status;
}

// With every link resolved but the last name, which need not exist.
fs::path real_name(const fs::path& path) { return fs::canonical(path.parent_path()) / path.filename(); }

// An open file may have no name.
fs::path real_path(const fs::path& handle) {
  std::error_code nameless;
  const fs::path path = fs::canonical(handle, nameless);
  return nameless ? fs::read_symlink(handle) : path;
}

bool is_filled_folder(const fs::path& path) {
  return fs::is_directory(fs::symlink_status(path)) && !fs::is_empty(path);
}

bool has_one_name(const Stat& status) {
  return status && (S_ISDIR(status->st_mode) || status->st_nlink == 1);
}

}  // namespace

Observer::Observer(const RecorderOptions& options)
    : options_(options), journal_(options.recording, options.root, options.log) {}

Entry Observer::entry_of(const fs::path& path) const {
  const Stat folder = stat_of(path.parent_path());
  return {folder ? journal_.known(*folder) : kElsewhere, path.filename()};
}

bool Observer::is_ours(const fs::path& path) const {
  return is_inside(path, options_.recording.parent_path()) && !is_inside(path, options_.root);
}

bool Observer::counts(const Operation& operation) const {
  const auto is_watched = [&](const std::string& path) {
    const Words& also = options_.injection.also;
    return is_inside(path, options_.root) ||
           std::any_of(also.begin(), also.end(),
                       [&](const std::string& start) { return path.starts_with(start); });
  };
  const bool moves = operation.action >= Action::kLink && operation.action <= Action::kExchange;
  if (operation.action >= Action::kSyncAll || journal_.is_log(operation.path)) return false;
  return is_watched(operation.path) || (moves && !operation.second.empty() && is_watched(operation.second));
}

std::optional<Pending> Observer::opening(const Tracee& tracee) {
  const Call& call = *tracee.call();
  const std::uint64_t flags = call.kind == Kind::kOpenHow ? tracee.word_at(tracee.argument(call.extra))
                              : call.extra == kNoArgument ? O_CREAT | O_TRUNC
                                                          : tracee.argument(call.extra);
  const fs::path handle = tracee.locate(call.first);
  const Stat before = stat_of(handle);
  if ((flags & O_TMPFILE) == O_TMPFILE)
    return Pending{tracee, {.action = Action::kCreate, .path = real_path(handle) / "#"}};
  if (!before && (flags & O_CREAT) != 0)
    return Pending{tracee, {.action = Action::kCreate, .path = real_name(handle)}};
  if (!before || !S_ISREG(before->st_mode) || (flags & O_TRUNC) == 0 || (flags & O_EXCL) != 0)
    return std::nullopt;
  Operation truncation{.action = Action::kResize, .node = journal_.known(*before), .path = real_path(handle)};
  if (is_ours(truncation.path) || journal_.is_log(truncation.path)) return std::nullopt;
  if (truncation.node == kElsewhere) {
    // All that it will hold is written from here on, so it is as good as new.
    truncation.node = journal_.follow(*before);
    journal_.add({.action = Action::kCreate,
                  .node = truncation.node,
                  .mode = before->st_mode & ALLPERMS,
                  .given = true});
  }
  return before->st_size > 0 ? std::optional(Pending{tracee, truncation, handle}) : std::nullopt;
}

std::optional<Pending> Observer::on_open_file(const Tracee& tracee) const {
  const Call& call = *tracee.call();
  if (call.kind == Kind::kMap && (tracee.argument(3) & MAP_ANONYMOUS) != 0) return std::nullopt;
  Pending pending{tracee, {.action = Action::kWrite}, tracee.locate(call.first)};
  Operation& operation = pending.operation;
  const Stat file = stat_of(pending.handle);
  if (!file) return std::nullopt;
  operation.node = journal_.known(*file);
  if (operation.node == kElsewhere) return std::nullopt;
  operation.path = real_path(pending.handle);
  if (journal_.is_log(operation.path)) return std::nullopt;
  const std::uint64_t extra = tracee.argument(call.extra);
  if (call.kind == Kind::kSync) operation.action = Action::kSync;
  if (call.kind == Kind::kResize) {
    operation.action = Action::kResize;
    operation.size = extra;
  }
  if (call.kind == Kind::kSetMode) {
    operation.action = Action::kSetMode;
    operation.mode = extra & ALLPERMS;
  }
  if (call.kind == Kind::kMap) {
    operation.action = Action::kUnseen;
    operation.second = "is written through mmap";
  }
  if (call.kind == Kind::kWrite && call.extra != kNoArgument && extra != UINT64_MAX) pending.offset = extra;
  if (call.kind == Kind::kCopy && extra != 0) pending.offset = tracee.word_at(extra);
  return pending;
}

// A call that is bound to fail is passed over, so that it takes no number.
std::optional<Pending> Observer::on_names(const Tracee& tracee) const {
  const Call& call = *tracee.call();
  const std::uint64_t extra = tracee.argument(call.extra);
  const bool follows = call.kind == Kind::kLink && (extra & (AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)) != 0;
  Pending pending{tracee, {}, tracee.locate(call.first)};
  Operation& operation = pending.operation;
  operation.path = follows ? real_path(pending.handle) : real_name(pending.handle);
  const Stat source = stat_of(pending.handle, follows);
  if (call.kind == Kind::kMakeFolder || call.kind == Kind::kSymlink) {
    operation.action = call.kind == Kind::kSymlink ? Action::kSymlink : Action::kMakeFolder;
    if (call.kind == Kind::kSymlink) operation.second = tracee.text_at(extra);
    return source ? std::nullopt : std::optional(pending);
  }
  if (!source) return std::nullopt;
  operation.node = journal_.known(*source);
  if (call.kind != Kind::kLink) operation.from = entry_of(operation.path);
  if (call.kind == Kind::kRemove) {
    const bool for_folder = call.name == "rmdir" || (extra & AT_REMOVEDIR) != 0;
    if (operation.node == kElsewhere || for_folder != S_ISDIR(source->st_mode) ||
        is_filled_folder(operation.path))
      return std::nullopt;
    operation.action = Action::kRemove;
    if (has_one_name(source)) pending.doomed = source;
    return pending;
  }
  const fs::path target = real_name(tracee.locate(call.second));
  const Stat replaced = stat_of(target, false);
  const bool may_replace = call.kind == Kind::kRename && (extra & RENAME_NOREPLACE) == 0 &&
                           ((extra & RENAME_EXCHANGE) != 0 || !is_filled_folder(target));
  // The files of an overlay can show another device than their folder.
  const fs::path origin = follows ? target : fs::path(operation.path);
  if (required_stat(target.parent_path()).st_dev != required_stat(origin.parent_path()).st_dev ||
      (replaced && (!may_replace || replaced->st_ino == source->st_ino)))
    return std::nullopt;
  operation.action = call.kind == Kind::kLink         ? Action::kLink
                     : (extra & RENAME_EXCHANGE) != 0 ? Action::kExchange
                                                      : Action::kRename;
  operation.to = entry_of(target);
  operation.second = target;
  if (operation.action == Action::kExchange && replaced) operation.other = journal_.known(*replaced);
  if (operation.action == Action::kRename && has_one_name(replaced)) pending.doomed = replaced;
  return pending;
}

std::optional<Pending> Observer::queueing(const Tracee& tracee) {
  constexpr const char* kUsesRing = "the trainer uses io_uring";
  const std::string_view name = tracee.call()->name;
  if (name == "io_submit") return Pending{tracee, {.second = "the trainer uses asynchronous I/O"}};
  if (name == "io_uring_setup")
    return hides_its_queue(tracee) ? std::optional(Pending{tracee, {.second = kUsesRing}}) : std::nullopt;
  // It is noted at once, since the call may wait for as long as it likes.
  if (!noted_ring_ && !submits_no_change(tracee)) {
    noted_ring_ = true;
    unseen(kUsesRing);
  }
  return std::nullopt;
}

std::optional<Pending> Observer::foresee(const Tracee& tracee) {
  if (tracee.call() == nullptr) {
    unseen("a program makes the system calls of another architecture");
    return std::nullopt;
  }
  const Call& call = *tracee.call();
  std::optional<Pending> pending;
  if (call.kind == Kind::kQueue) {
    pending = queueing(tracee);
  } else if (call.kind == Kind::kSyncAll) {
    if (call.first.descriptor == kNoArgument ||
        required_stat(tracee.locate(call.first)).st_dev == required_stat(options_.root).st_dev)
      pending = {tracee, {.action = Action::kSyncAll}};
  } else if (call.kind <= Kind::kOpenHow) {
    pending = opening(tracee);
  } else {
    pending = call.kind <= Kind::kSync || call.kind == Kind::kMap ? on_open_file(tracee) : on_names(tracee);
  }
  if (pending && counts(pending->operation)) pending->operation.number = counted_ + 1;
  return pending;
}

void Observer::confirm_made(Pending& pending, const fs::path& handle) {
  Operation& operation = pending.operation;
  const bool is_file = operation.action == Action::kCreate;
  const struct stat made = required_stat(handle, is_file);
  if (is_file) operation.path = real_path(handle);  // a link may have led elsewhere
  if (is_ours(operation.path)) return journal_.forget(made);
  operation.node = journal_.follow(made);
  operation.mode = made.st_mode & ALLPERMS;
  if (made.st_nlink > 0) operation.to = entry_of(operation.path);
  journal_.add(operation);
}

// The bytes are read back from the file, which serves every way of writing them.
void Observer::confirm_write(Pending& pending, std::uint64_t count) {
  const Tracee& tracee = pending.tracee;
  const Call& call = *tracee.call();
  Operation& write = pending.operation;
  const std::uint64_t size = required_stat(pending.handle).st_size;
  if (call.kind == Kind::kAllocate || call.kind == Kind::kClone) {
    write.size = size;
    if (call.kind == Kind::kAllocate && (tracee.argument(call.extra) & ~FALLOC_FL_KEEP_SIZE) == 0) {
      write.action = Action::kResize;
      return journal_.add(write);
    }
    return journal_.add_write(write, pending.handle);
  }
  const Tracee::Opened opened = tracee.opened(static_cast<int>(tracee.argument(call.first.descriptor)));
  const std::uint64_t flags = call.name == "pwritev2" ? tracee.argument(5) : 0;
  const bool appends = (opened.flags & O_APPEND) != 0 || (flags & RWF_APPEND) != 0;
  write.size = count;
  write.offset = appends ? size - count : pending.offset.value_or(opened.position - count);
  write.synced = (opened.flags & O_DSYNC) != 0 || (flags & (RWF_DSYNC | RWF_SYNC)) != 0;
  journal_.add_write(write, pending.handle);
}

void Observer::confirm_named(Pending& pending) {
  Operation& operation = pending.operation;
  if (pending.doomed) journal_.forget(*pending.doomed);
  if (operation.node == kElsewhere && operation.to.folder != kElsewhere)
    operation.node = journal_.take_in(operation.second);
  if (operation.action == Action::kExchange && operation.other == kElsewhere &&
      operation.from.folder != kElsewhere)
    operation.other = journal_.take_in(operation.path);
  journal_.add(operation);
}

void Observer::confirm(Pending pending, std::int64_t result) {
  Operation& operation = pending.operation;
  const Kind kind = pending.tracee.call()->kind;
  if (result < 0 || (result == 0 && (kind == Kind::kWrite || kind == Kind::kCopy))) return;
  if (operation.number > 0) operation.number = ++counted_;
  operation.time = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  if (operation.action <= Action::kSymlink) {
    confirm_made(pending,
                 operation.action == Action::kCreate ? pending.tracee.descriptor(result) : pending.handle);
  } else if (operation.changes_entries()) {
    confirm_named(pending);
  } else if (operation.action == Action::kWrite) {
    confirm_write(pending, result);
  } else {
    journal_.add(operation);
  }
}

void Observer::refused(Operation operation, int error) {
  operation.number = ++counted_;
  operation.error = error;
  journal_.add(operation);
}

void Observer::unseen(const std::string& why, const Operation& about) {
  journal_.add({.node = about.node, .path = about.path, .second = why});
}

}  // namespace ckptcheck::crash
