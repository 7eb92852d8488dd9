#pragma once

#include <optional>

#include "harness/isolate/redirect/calls.h"
#include "harness/isolate/redirect/listings.h"
#include "harness/isolate/view.h"

namespace ckptcheck::isolate {

// A fork of a server looks at this path to be let go, before it joins the tracer of its own run.
inline constexpr std::string_view kLeavingPath = "/ckptcheck-leaves-its-server";

// Isolation by tracing: gives each call of a traced process the path at which the view has the file.
class Redirector {
 public:
  enum class Next { kGoOn, kAnswered, kDetach };

  Redirector(const Sandbox& sandbox, bool has_landlock) : view_(sandbox), has_landlock_(has_landlock) {}

  // At a filter's stop. A call that cannot be understood is answered with an error.
  Next entered(const syscalls::StoppedCall& stop);
  // Whether the thread's call was changed. Then it must be stopped at its exit, for `left`.
  bool awaits(pid_t thread) const { return changed_.contains(thread); }
  void left(pid_t thread);
  void drop(pid_t thread) { changed_.erase(thread); }

 private:
  struct Changed {
    syscalls::StoppedCall original;
    std::optional<std::int64_t> result;  // in place of the kernel's
  };

  View view_;
  Listings listings_;
  bool has_landlock_;
  std::map<pid_t, Changed> changed_;
};

}  // namespace ckptcheck::isolate
