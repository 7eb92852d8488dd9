#pragma once

#include "harness/isolate/redirect/calls.h"
#include "harness/isolate/redirect/listings.h"

namespace ckptcheck::isolate {

// With neither, the call goes on as it is.
struct Rewrite {
  std::optional<syscalls::Request> request;  // for the kernel, in place of the thread's own
  std::optional<std::int64_t> result;        // for the thread, in place of the kernel's
};

// Makes the layer ready for one call, and says what the kernel is to do. Throws a Refusal for a call that
// must fail, and an Error if the thread's memory is out of reach.
Rewrite rewritten(const syscalls::StoppedCall& stop, const Call& call, View& view, Listings& listings);

// Whether its registers alone show that the call changes no file.
bool only_reads(const syscalls::StoppedCall& stop, const Call& call);

}  // namespace ckptcheck::isolate
