#pragma once

#include <string_view>
#include <vector>

namespace ckptcheck {

// In a command, whatever follows a credential's name is its value. In prose, such as a log, it may be the
// next word of a sentence or a piece of source code.
enum class Context { kProse, kCommand };

// The parts of a text that are credentials by their form alone: well-known tokens, passwords in addresses,
// and what is assigned to a credential's name. They may overlap.
std::vector<std::string_view> credentials_by_form(std::string_view text, Context context = Context::kProse);

}  // namespace ckptcheck
