#pragma once

#include <string>
#include <string_view>

// For tests of the limits.
namespace ckptcheck {

// A shell line that runs `line` with 1 GiB of address space and 10 s of processor time, which a loaded
// machine does not use up. An instrumented program needs far more of both, so in such a build there are no
// caps.
std::string capped(const std::string& line);

bool is_capped();

// Makes a large input quickly, in any build.
std::string repeated(std::string_view piece, std::size_t times);

}  // namespace ckptcheck
