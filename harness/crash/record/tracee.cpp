#include "harness/crash/record/tracee.h"

#include <fcntl.h>
#include <fmt/core.h>

namespace ckptcheck::crash {

fs::path Tracee::locate(const Where& where) const {
  fs::path from = descriptor(
      where.descriptor == kNoArgument ? AT_FDCWD : static_cast<std::int64_t>(argument(where.descriptor)));
  std::string path = where.path == kNoArgument ? "" : text_at(argument(where.path));
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  if (path.empty()) return from;
  if (path.starts_with("/dev/fd/")) path.replace(0, std::string_view("/dev").size(), "/proc/self");
  for (const std::string_view own : {"/proc/self/", "/proc/thread-self/"}) {
    if (path.starts_with(own)) return fmt::format("/proc/{}/{}", thread(), path.substr(own.size()));
  }
  return path.starts_with('/') ? fs::path(fmt::format("/proc/{}/root{}", thread(), path)) : from / path;
}

}  // namespace ckptcheck::crash
