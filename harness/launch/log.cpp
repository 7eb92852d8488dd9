#include "harness/launch/log.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "harness/formats/disk.h"
#include "harness/secrets/sources.h"
#include "harness/tree/text.h"

namespace ckptcheck {
namespace {

constexpr std::uint64_t kHalf = kLongestLog / 2;

std::string last_bytes(const fs::path& log, std::uint64_t most) {
  const File file = File::open(log);
  const std::uint64_t size = file.size();
  std::string text(std::min(size, most), '\0');
  file.read(size - text.size(), std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace

bool is_overlong(const fs::path& log) { return size_now(log) > kLongestLog; }

void thin_log(const fs::path& log) {
  const std::uint64_t size = size_now(log);
  const int file = size > kLongestLog ? open(log.c_str(), O_WRONLY | O_CLOEXEC) : -1;
  if (file < 0) return;
  fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, kHalf, static_cast<off_t>(size - kLongestLog));
  close(file);
}

void shorten_log(const fs::path& log) {
  const std::uint64_t size = size_now(log);
  if (size <= kLongestLog) return;
  const std::string end = last_bytes(log, kHalf);
  fs::resize_file(log, kHalf);
  File file = File::append(log);
  file.write(fmt::format("\n[ckptcheck left out {} of this log]\n", show_bytes(size - kLongestLog)));
  file.write(end);
}

bool is_binary(const fs::path& file) {
  std::string start(std::size_t{64} << 10U, ' ');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return start.find('\0') != std::string::npos;
}

std::string log_tail(const fs::path& log, std::size_t lines) {
  constexpr std::uint64_t kLongestTail = 4096;
  if (!fs::exists(log)) return "";
  learn_text(last_bytes(log, 256 * kLongestTail));
  // Masked before it is cut, since the rest of a token no longer looks like one.
  std::string text = known_secrets().masked_text(last_bytes(log, 4 * kLongestTail));
  text.erase(0, text.size() - std::min<std::size_t>(text.size(), kLongestTail));
  text.erase(text.find_last_not_of(" \r\n") + 1);
  std::size_t start = text.size();
  while (start > 0 && (text[start - 1] != '\n' || --lines > 0)) --start;
  return text.substr(start);
}

bool log_contains(const fs::path& log, std::string_view text, std::string_view unrelated) {
  std::ifstream stream(log);
  for (std::string line; std::getline(stream, line);) {
    if (replaced(std::move(line), unrelated, "\n").find(text) != std::string::npos) return true;
  }
  return false;
}

}  // namespace ckptcheck
