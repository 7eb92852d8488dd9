#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace ckptcheck {

// Bad input or a refused system call. The message names the file, the place in it and the cause.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// A line of a file; line 0 stands for the whole file.
struct Place {
  std::string file;
  int line = 0;

  std::string text() const { return line > 0 ? fmt::format("{}:{}", file, line) : file; }
};

// An error at a known line, which reports show apart from its cause.
class PlacedError : public Error {
 public:
  PlacedError(Place at, std::string what)
      : Error("{}: {}", at.text(), what), place(std::move(at)), cause(std::move(what)) {}

  Place place;
  std::string cause;
};

}  // namespace ckptcheck
