#include "harness/case/alter/alter.h"

#include <algorithm>

#include "harness/formats/disk.h"
#include "harness/formats/manifest.h"

namespace ckptcheck {
namespace {

fs::path choose_file(const fs::path& checkpoint, const std::optional<std::string>& name) {
  if (!fs::is_directory(checkpoint)) {
    if (name && *name != checkpoint.filename())
      throw Error("the checkpoint is one file, not a folder with \"{}\"", *name);
    return checkpoint;
  }
  const std::vector<fs::path> files = files_under(checkpoint);
  if (files.empty()) throw Error("the checkpoint is an empty folder");
  if (!name) {
    return checkpoint /
           *std::max_element(files.begin(), files.end(), [&](const fs::path& a, const fs::path& b) {
             return size_now(checkpoint / a) < size_now(checkpoint / b);
           });
  }
  if (std::find(files.begin(), files.end(), *name) == files.end()) {
    throw Error("the checkpoint has no file \"{}\"; {}", *name, suggest(*name, {files.begin(), files.end()}));
  }
  return checkpoint / *name;
}

// The folder counts too, since a file is removed and replaced there.
void require_inside(const fs::path& file, const fs::path& sandbox) {
  const fs::path own = fs::canonical(sandbox);
  if (!is_inside(fs::canonical(file), own) || !is_inside(fs::canonical(file.parent_path()), own))
    throw Error("{} links to a file outside the working folder, which is left alone", file.string());
}

}  // namespace

void alter(const fs::path& checkpoint, const Alteration& alteration, const fs::path& sandbox) {
  try {
    const fs::path file = choose_file(checkpoint, alteration.file);
    const bool reseals = alteration.reseal && file.filename() != kManifestFile && is_sealed(checkpoint);
    require_inside(file, sandbox);
    if (reseals) require_inside(checkpoint / kManifestFile, sandbox);
    fs::permissions(file, fs::perms::owner_write, fs::perm_options::add);
    alteration.apply(file);
    if (!reseals) return;
    Manifest manifest = read_manifest(checkpoint);
    manifest[file.lexically_relative(checkpoint).string()] = checksum_of(file);
    write_file(checkpoint / kManifestFile, manifest_text(manifest));
  } catch (const Error& error) {
    throw PlacedError(alteration.place, error.what());
  }
}

}  // namespace ckptcheck
