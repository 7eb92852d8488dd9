#include "harness/formats/region.h"

#include "harness/tree/error.h"
#include "harness/tree/text.h"

namespace ckptcheck {
namespace {

constexpr std::uint64_t kBuffered = 16384;
constexpr std::uint64_t kLongestLine = std::uint64_t{2} << 30U;

void require_inside(const Region& region, std::uint64_t offset, std::uint64_t count, std::string_view what) {
  if (offset <= region.size && count <= region.size - offset) return;
  region.fail(offset,
              fmt::format("{} needs {} here, but there are only {} in all; the file is truncated or corrupt",
                          what, count == 1 ? "a byte" : fmt::format("{} bytes", count), region.size));
}

}  // namespace

Region Region::of_file(const fs::path& path) {
  Tensor bytes = file_bytes(path);
  return {path.string(), std::move(bytes.read), bytes.byte_size()};
}

Region Region::of_text(std::string name, std::string_view text) {
  return {std::move(name),
          Tensor::from_bytes(DType::kU8, {std::ssize(text)}, std::as_bytes(std::span(text))).read,
          text.size()};
}

void Region::fail(std::uint64_t offset, std::string_view cause) const {
  throw Error("{}: byte {}: {}", name, offset, cause);
}

Region Region::part(std::uint64_t offset, std::uint64_t count, std::string_view what) const {
  require_inside(*this, offset, count, what);
  return {name, starting_at(read, offset), count, multiplied};
}

std::string Region::text(std::uint64_t offset, std::uint64_t count, std::string_view what) const {
  require_inside(*this, offset, count, what);
  std::string bytes(count, '\0');
  if (count > 0) read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

Tensor Region::opaque() const { return {DType::kU8, {static_cast<std::int64_t>(size)}, read, true}; }

Cursor::Cursor(Region region, std::uint64_t position, std::string what)
    : region_(std::move(region)), what_(std::move(what)) {
  skip(position);
}

void Cursor::fill(std::uint64_t count) {
  buffer_ = region_.text(position_, std::max(count, std::min(kBuffered, left())), what_);
  buffer_start_ = position_;
}

std::string_view Cursor::take(std::uint64_t count) {
  if (count > left() || position_ + count > buffer_start_ + buffer_.size()) fill(count);
  position_ += count;
  return std::string_view(buffer_).substr(position_ - count - buffer_start_, count);
}

void Cursor::skip(std::uint64_t count) {
  require_inside(region_, position_, count, what_);
  position_ += count;
}

std::string Cursor::line() {
  const std::string_view text = take(line_size());
  return std::string(text.substr(0, text.size() - 1));
}

std::uint64_t Cursor::line_size() {
  if (position_ >= buffer_start_ + buffer_.size()) fill(1);
  std::string_view part = std::string_view(buffer_).substr(position_ - buffer_start_);
  std::string beyond;
  for (std::uint64_t size = 0; size <= kLongestLine; part = beyond) {
    if (const std::size_t end = part.find('\n'); end != std::string_view::npos) return size + end + 1;
    size += part.size();
    beyond = region_.text(position_ + size, std::clamp<std::uint64_t>(left() - size, 1, kBuffered), what_);
  }
  region_.fail(position_, fmt::format("a line of {} is longer than {}, which is our limit", what_,
                                      show_bytes(kLongestLine)));
}

}  // namespace ckptcheck
