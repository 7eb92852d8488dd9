#pragma once

#include <string>
#include <string_view>

#include "harness/formats/file.h"

namespace ckptcheck {

// Of a longer log, the first and the last half of this are kept.
inline constexpr std::uint64_t kLongestLog = std::uint64_t{64} << 20U;

// Frees the middle of an overlong log that is still being written, if its file system can.
void thin_log(const fs::path& log);

// Replaces the middle of an overlong, finished log with a line that says so. It stays above kLongestLog.
void shorten_log(const fs::path& log);

bool is_overlong(const fs::path& log);

// The last lines of a log, however large it is, with its secrets masked.
std::string log_tail(const fs::path& log, std::size_t lines = 12);

// Mentions of `unrelated`, such as the path of the working folder, do not count.
bool log_contains(const fs::path& log, std::string_view text, std::string_view unrelated);

// Whether its start has a zero byte, as no text does.
bool is_binary(const fs::path& file);

}  // namespace ckptcheck
