#include "harness/crash/fault_injection.h"

#include <algorithm>

#include "harness/tree/error.h"

namespace ckptcheck::crash {
namespace {

// In the order of the enum.
const Words& kind_names() {
  static const Words kNames{"none", "late-ranks", "full-disk", "one-error", "broken-disk", "kill"};
  return kNames;
}

}  // namespace

Words arguments_for(const RecorderOptions& options) {
  const Injection injection = options.injection.is_of_requests() ? Injection{} : options.injection;
  Words words{options.recording, options.root, options.log.empty() ? "" : "./" + options.log,
              kind_names().at(static_cast<std::size_t>(injection.kind)), std::to_string(injection.number)};
  words.insert(words.end(), injection.also.begin(), injection.also.end());
  return words;
}

RecorderOptions read_recorder_options(const Words& arguments) {
  constexpr std::ptrdiff_t kFixed = 5;
  if (std::ssize(arguments) < kFixed || !contains(kind_names(), arguments[3]) || !is_digits(arguments[4]))
    throw Error("--record takes a recording, a folder, a log, an injection and its number");
  const auto kind = std::find(kind_names().begin(), kind_names().end(), arguments[3]) - kind_names().begin();
  return {fs::weakly_canonical(fs::absolute(arguments[0])),
          fs::canonical(arguments[1]),
          fs::path(arguments[2]).lexically_normal(),
          {static_cast<Injection::Kind>(kind),
           std::stoull(arguments[4]),
           {arguments.begin() + kFixed, arguments.end()}}};
}

}  // namespace ckptcheck::crash
