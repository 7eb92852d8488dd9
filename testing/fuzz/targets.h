#pragma once

#include <span>

#include "harness/formats/file.h"
#include "harness/tree/text.h"

namespace ckptcheck {

// One parser, and what uses its result.
struct FuzzTarget {
  std::string_view name;
  Words samples;  // globs of valid files, from the root of the source tree
  // Writes the input into an empty or reused folder, and reads it. Throws an Error if it is refused.
  void (*read)(const fs::path& folder, std::string_view input);
  // What a sample gives as an input, if that is not the whole file.
  std::string (*input_of)(const fs::path& sample) = read_file;

  std::vector<std::string> seeds() const;

  // Whether the input was accepted. Any exception is a fault: a refusal that does not name the file, an
  // exception that is not an Error, or a checkpoint that differs from itself.
  bool accepts(const fs::path& folder, std::string_view input) const;
};

std::span<const FuzzTarget> fuzz_targets();

}  // namespace ckptcheck
