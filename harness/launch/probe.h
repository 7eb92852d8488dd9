#pragma once

#include <map>

#include "harness/formats/file.h"

namespace ckptcheck {

using Environment = std::map<std::string, std::string>;

// Copies the probe into a working folder, which other machines of a run can read too.
void install_probe(const fs::path& source, const fs::path& destination);

// Makes every Python process of a command load the installed probe, which reads `folder`/settings.json and
// writes its traces into `folder`.
void inject_probe(const fs::path& installed, const fs::path& folder, Environment& environment);

}  // namespace ckptcheck
