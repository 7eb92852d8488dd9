#include "harness/expect/written_files.h"

#include <algorithm>

#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

Words names_in(const fs::path& folder) {
  Words names;
  for (const fs::path& entry : entries_now(folder)) names.push_back(entry.filename());
  std::ranges::sort(names);
  return names;
}

// The folder has moved since the run made a link such as `best`.
fs::path followed(const RunResult& run, const fs::path& relative) {
  if (!fs::is_symlink(run.written(relative))) return relative;
  const fs::path target = fs::read_symlink(run.written(relative)).lexically_normal();
  return is_inside(target, run.live) ? target.lexically_relative(run.live) : relative;
}

}  // namespace

std::pair<fs::path, std::string> find_written(const RunResult& run, const View& view) {
  fs::path relative = ".";
  std::string_view rest = view.branch;
  while (!rest.empty() && fs::is_directory(run.written(relative))) {
    const std::string part(rest.substr(0, rest.find('/')));
    const Words names = names_in(run.written(relative));
    Words matches = names;
    std::erase_if(matches, [&](const std::string& name) {
      return contains(names, part) ? name != part : !glob_matches(part, name);
    });
    // Shards have their keys directly under their folder.
    const bool has_shards = std::ranges::any_of(names, [](const std::string& name) {
      return name.ends_with(".index.json") || name.ends_with(".distcp") || name == "_METADATA";
    });
    if (matches.empty() && has_shards) break;
    if (matches.empty())
      throw Error("\"{}\": run \"{}\" left no \"{}\" there; {}", view.text, run.name, part,
                  suggest(part, names));
    if (matches.size() > 1)
      throw Error("\"{}\": \"{}\" matches {}; it must match one", view.text, part, join_some(matches));
    relative = followed(run, (relative / matches.front()).lexically_normal());
    rest.remove_prefix(std::min(rest.size(), part.size() + 1));
  }
  return {run.written(relative), std::string(rest)};
}

}  // namespace ckptcheck
