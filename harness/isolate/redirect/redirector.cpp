#include "harness/isolate/redirect/redirector.h"

#include <cerrno>

#include "harness/isolate/redirect/rewrite.h"

namespace ckptcheck::isolate {

Redirector::Next Redirector::entered(const syscalls::StoppedCall& stop) {
  const Call* call = find_call(stop.request().number);
  if (call == nullptr && stop.request().number >= 0) return Next::kGoOn;
  Rewrite rewrite;
  try {
    // A ring opens files with no call that shows it, and only Landlock holds those back.
    if (call == nullptr || (call->kind == Call::Kind::kRing && !has_landlock_)) throw Refusal(ENOSYS);
    if (view_.sandbox().serves_forks && call->name.find("access") != std::string_view::npos &&
        stop.text_at(stop.argument(call->first.path)) == kLeavingPath)
      return Next::kDetach;
    rewrite = rewritten(stop, *call, view_, listings_);
  } catch (const Refusal& refusal) {
    rewrite.result = -refusal.error;
  } catch (const std::runtime_error&) {
    // Its memory cannot be read, as in a program that forbids debuggers. Such a one can still look at files.
    if (only_reads(stop, *call)) return Next::kGoOn;
    rewrite.result = -EFAULT;
  }
  if (rewrite.request) {
    stop.replace(*rewrite.request);
    changed_.insert_or_assign(stop.thread(), Changed{stop, rewrite.result});
  } else if (rewrite.result) {
    stop.answer(*rewrite.result);
    return Next::kAnswered;
  }
  return Next::kGoOn;
}

void Redirector::left(pid_t thread) {
  const auto changed = changed_.extract(thread);
  if (!changed) return;
  const std::int64_t result = changed.mapped().original.result();
  changed.mapped().original.restore(result < 0 ? result : changed.mapped().result.value_or(result));
}

}  // namespace ckptcheck::isolate
