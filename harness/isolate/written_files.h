#pragma once

#include "harness/isolate/view.h"

// The harness is outside the sandbox, so for it a link in {out} leads to the real file and not to the run's.
namespace ckptcheck::isolate {

// Where the bytes are that a run sees at a path. For a folder in which it wrote, only its own part.
fs::path locate(View& view, const fs::path& path);

// The links under `folder`, relative to it, that lead to something in the layer.
std::vector<fs::path> links_into_layer(View& view, const fs::path& folder);

// Builds `folder` again at `mirror_path`, with each such link replaced by what it leads to. Files are hard
// links.
void mirror_folder(View& view, const fs::path& folder, const fs::path& mirror_path);

}  // namespace ckptcheck::isolate
