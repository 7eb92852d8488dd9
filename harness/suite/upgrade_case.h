#pragma once

#include "harness/case/case.h"

namespace ckptcheck {

inline constexpr std::string_view kUpgradeFamily = "upgrade";

// Its runs are the pin's two and then today's resume.
Case upgrade_case(const fs::path& pin, const std::optional<fs::path>& rules);

}  // namespace ckptcheck
