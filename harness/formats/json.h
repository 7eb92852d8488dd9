#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "harness/formats/file.h"
#include "harness/tree/node.h"

namespace ckptcheck {

// Also reads Python's NaN, Infinity and -Infinity. Of two equal keys the last wins. `start` is where the
// text begins, for errors.
Value parse_json(std::string_view text, const Place& start);

Value read_json(const fs::path& path);

inline constexpr std::uint64_t kLargestJsonLines = std::uint64_t{512} << 20U;

// Visits each line that is not blank. A writer that failed may have died in the middle of a line;
// `may_be_cut_short` drops such a line.
void read_json_lines(const fs::path& path, bool may_be_cut_short,
                     const std::function<void(const Node&)>& visit);

// Always valid JSON: floats that are not finite become "nan", "inf" and "-inf", and invalid UTF-8 is
// replaced. With no indent, the text is one line.
std::string to_json(const Value& value, int indent = -1);

}  // namespace ckptcheck
