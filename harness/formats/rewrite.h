#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace ckptcheck {

using StringEdit = std::function<std::string(const std::string&)>;

// A file's bytes with each of its strings edited, so that its own library can still load it. The strings are
// those of JSON, a pickle, a torch file, a safetensors header or a NumPy array, and other text is one string.
// A file in which nothing changes keeps its bytes, and so does one in any other format. So does a data file
// of a distributed checkpoint, since its index gives places in it.
std::string with_strings_edited(std::string_view name, std::string_view bytes, const StringEdit& edit);

// The lowest `width` bytes of a number.
std::string little_endian(std::uint64_t number, std::size_t width);

}  // namespace ckptcheck
