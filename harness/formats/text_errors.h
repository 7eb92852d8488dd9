#pragma once

#include <new>
#include <string>
#include <string_view>

#include "harness/tree/error.h"

// The errors that the readers of JSON and TOML share. `start` is where the text begins; without a line, as in
// a binary file's header, an error gives the byte.
namespace ckptcheck {

[[noreturn]] void fail_in_text(std::string_view text, std::size_t offset, const Place& start,
                               std::string_view cause);

// ", near `...`": what the line has around that offset, if anything.
std::string excerpt_at(std::string_view text, std::size_t offset);

void refuse_nul(std::string_view text, const Place& start, std::string_view language);
void refuse_other_encodings(std::string_view text, const Place& start);

// A text that is within every limit may still be too much for a small machine.
template <typename Read>
auto within_memory(const Place& place, const Read& read) {
  try {
    return read();
  } catch (const std::bad_alloc&) {
    throw PlacedError(place, "there is not enough memory to read this");
  }
}

}  // namespace ckptcheck
