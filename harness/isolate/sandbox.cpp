#include "harness/isolate/sandbox.h"

#include <algorithm>

#include "harness/tree/error.h"

namespace ckptcheck::isolate {
namespace {

// Each path ends with a zero byte, the only one that no path can hold.
constexpr const char* kRemovedFile = "removed";

}  // namespace

std::set<std::string> Layer::removed() const {
  std::set<std::string> paths;
  const std::string text = fs::exists(folder / kRemovedFile) ? read_file(folder / kRemovedFile) : "";
  for (std::size_t start = 0, end = 0; (end = text.find('\0', start)) != std::string::npos; start = end + 1)
    paths.insert(text.substr(start, end - start));
  return paths;
}

void Layer::add_removed(const std::string& path) const {
  File::append(folder / kRemovedFile).write(path + '\0');
}

fs::path Sandbox::place_of(const fs::path& absolute) const {
  const std::string_view prefix = kSharedMemory;
  const std::string& path = absolute.native();
  const bool in_memory = !memory.empty() && path.starts_with(prefix) &&
                         (path.size() == prefix.size() || path[prefix.size()] == '/');
  return in_memory ? memory_files().native() + path.substr(prefix.size())
                   : layer.files().native() + (path == "/" ? "" : path);
}

Words arguments_for(const Sandbox& sandbox) {
  Words words{sandbox.means == Means::kOverlays ? "overlays" : "tracing",
              sandbox.serves_forks ? "server" : "run", sandbox.layer.folder, sandbox.memory,
              sandbox.user_namespace};
  words.insert(words.end(), sandbox.writable.begin(), sandbox.writable.end());
  words.emplace_back("over");
  words.insert(words.end(), sandbox.overlays.begin(), sandbox.overlays.end());
  return words;
}

Sandbox read_sandbox(const Words& arguments) {
  constexpr std::ptrdiff_t kFixed = 5;
  const auto over = std::find(arguments.begin(), arguments.end(), "over");
  if (over - arguments.begin() < kFixed || over == arguments.end())
    throw Error("--isolate takes the words that `ckptcheck run` gives it");
  return {.means = arguments[0] == "overlays" ? Means::kOverlays : Means::kTracing,
          .layer = {arguments[2]},
          .memory = arguments[3],
          .writable = {arguments.begin() + kFixed, over},
          .user_namespace = arguments[4],
          .overlays = {over + 1, arguments.end()},
          .serves_forks = arguments[1] == "server"};
}

bool is_inside_any(const fs::path& path, const std::vector<fs::path>& folders) {
  return std::any_of(folders.begin(), folders.end(),
                     [&](const fs::path& folder) { return is_inside(path, folder); });
}

}  // namespace ckptcheck::isolate
