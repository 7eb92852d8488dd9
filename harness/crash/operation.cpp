#include "harness/crash/operation.h"

#include <fmt/core.h>

#include "harness/tree/text.h"

namespace ckptcheck::crash {
namespace {

std::string attempt(const Operation& operation, const fs::path& root) {
  const std::string path = shown_path(operation.path, root);
  const std::string second = shown_path(operation.second, root);
  if (operation.is_a_request() && operation.action == Action::kLink)
    return operation.error != 0 ? "a request to S3" : "put " + path;
  switch (operation.action) {
    case Action::kCreate:
      return "create " + path;
    case Action::kMakeFolder:
      return "mkdir " + path;
    case Action::kSymlink:
      return fmt::format("symlink {} -> {}", path, second);
    case Action::kLink:
      return fmt::format("link {} as {}", path, second);
    case Action::kRemove:
      return "delete " + path;
    case Action::kRename:
      return fmt::format("rename {} to {}", path, second);
    case Action::kExchange:
      return fmt::format("exchange {} and {}", path, second);
    case Action::kWrite:
      return operation.error != 0 ? "write to " + path
                                  : fmt::format("write {} to {}", show_bytes(operation.size), path);
    case Action::kResize:
      return operation.size == 0 ? "truncate " + path
                                 : fmt::format("resize {} to {}", path, show_bytes(operation.size));
    case Action::kSync:
      return "fsync " + path;
    case Action::kSyncAll:
      return "sync";
    case Action::kSetMode:
      return "chmod " + path;
    case Action::kUnseen:
      break;
  }
  return operation.path.empty() ? operation.second : fmt::format("{} {}", path, operation.second);
}

}  // namespace

std::string shown_path(const fs::path& path, const fs::path& root) {
  if (path == root) return "{out}";
  return path.is_absolute() && is_inside(path, root) ? path.lexically_relative(root).string() : path.string();
}

std::string describe(const Operation& operation, const fs::path& root) {
  const std::string text = attempt(operation, root);
  return operation.error == 0 ? text
                              : fmt::format("{}: {}", text, std::generic_category().message(operation.error));
}

}  // namespace ckptcheck::crash
