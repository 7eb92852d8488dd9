#include "harness/isolate/written_files.h"

#include <optional>

#include "harness/formats/disk.h"

namespace ckptcheck::isolate {
namespace {

std::optional<Found> follow(View& view, const fs::path& path) {
  try {
    return view.find(path.native(), true);
  } catch (const Refusal&) {
    return std::nullopt;
  }
}

// A real file that the run has removed counts too, or the harness would read it.
bool is_private(const std::optional<Found>& found) { return found && (found->in_layer || found->diverted); }

void mirror(View& view, const fs::path& from, const fs::path& to, std::set<fs::path>& entered) {
  std::error_code refused;
  if (fs::is_symlink(from) && is_private(follow(view, from)))
    return mirror(view, locate(view, from), to, entered);
  if (!fs::is_directory(fs::symlink_status(from))) {
    fs::create_hard_link(from, to, refused);
    if (refused) copy_tree(from, to);
  } else if (entered.insert(from).second) {
    fs::create_directory(to);
    for (const fs::path& entry : entries_now(from)) mirror(view, entry, to / entry.filename(), entered);
    entered.erase(from);
  }
}

}  // namespace

fs::path locate(View& view, const fs::path& path) {
  const std::optional<Found> found = follow(view, path);
  if (!found) return path;
  if (found->in_layer) return view.sandbox().place_of(found->path);
  return found->diverted ? fs::path(view.location(*found)) : path;
}

std::vector<fs::path> links_into_layer(View& view, const fs::path& folder) {
  std::vector<fs::path> links;
  std::error_code gone;
  for (const auto& entry :
       fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied, gone)) {
    if (entry.is_symlink() && is_private(follow(view, entry)))
      links.push_back(entry.path().lexically_relative(folder));
  }
  return links;
}

void mirror_folder(View& view, const fs::path& folder, const fs::path& mirror_path) {
  std::set<fs::path> entered;
  mirror(view, folder, mirror_path, entered);
}

}  // namespace ckptcheck::isolate
