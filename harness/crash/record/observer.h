#pragma once

#include <optional>

#include "harness/crash/fault_injection.h"
#include "harness/crash/journal.h"
#include "harness/crash/record/tracee.h"

namespace ckptcheck::crash {

// A call that has been entered, and what it will be if it succeeds.
struct Pending {
  Tracee tracee;
  Operation operation;
  fs::path handle;                      // reaches the file that it is about
  std::optional<std::uint64_t> offset;  // of a write that names one
  std::optional<struct stat> doomed;    // loses its last name
};

// Turns calls into the operations of a journal.
class Observer {
 public:
  explicit Observer(const RecorderOptions& options);

  // Empty if the call can change nothing that is followed. The operation has a number if it counts.
  std::optional<Pending> foresee(const Tracee& tracee);
  void confirm(Pending pending, std::int64_t result);

  void refused(Operation operation, int error);
  void unseen(const std::string& why, const Operation& about = {});

 private:
  std::optional<Pending> opening(const Tracee& tracee);
  std::optional<Pending> queueing(const Tracee& tracee);
  std::optional<Pending> on_open_file(const Tracee& tracee) const;
  std::optional<Pending> on_names(const Tracee& tracee) const;
  Entry entry_of(const fs::path& path) const;
  bool is_ours(const fs::path& path) const;
  bool counts(const Operation& operation) const;
  void confirm_made(Pending& pending, const fs::path& handle);
  void confirm_write(Pending& pending, std::uint64_t count);
  void confirm_named(Pending& pending);

  const RecorderOptions& options_;
  Journal journal_;
  std::uint64_t counted_ = 0;
  bool noted_ring_ = false;
};

}  // namespace ckptcheck::crash
