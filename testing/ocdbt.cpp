#include "testing/ocdbt.h"

#include <boost/crc.hpp>

#include "harness/formats/chunks/decompressor.h"
#include "testing/archive.h"

namespace ckptcheck {
namespace {

constexpr std::uint64_t kHeaderBytes = 14, kChecksumBytes = 4;

std::string enveloped(std::string bytes, std::string_view body, bool is_zstd) {
  bytes += packed(std::uint64_t{kHeaderBytes + body.size() + kChecksumBytes}, '\0', is_zstd).append(body);
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return bytes + packed(static_cast<std::uint32_t>(crc.checksum()));
}

}  // namespace

std::string varint(std::uint64_t number) {
  const auto low = static_cast<char>(number & 0x7FU);
  return number < 0x80 ? std::string(1, low) : static_cast<char>(low | '\x80') + varint(number >> 7U);
}

std::string ocdbt_manifest(std::string_view body) { return enveloped("\x0c\xdb\x3a\x2a", body, false); }

std::string ocdbt_node(std::string_view body, bool is_zstd) {
  return enveloped("\x0c\xdb\x20\xde", body, is_zstd);
}

std::string ocdbt_body(const fs::path& file) {
  const Region whole = Region::of_file(file);
  std::string body(kChunkBytes, '\0');
  body.resize(
      zstd_decompressor(whole.part(kHeaderBytes, whole.size - kHeaderBytes - kChecksumBytes, "a body"))
          ->read(std::as_writable_bytes(std::span(body))));
  return body;
}

void write_ocdbt(const fs::path& folder, const std::string& root, std::uint8_t height, std::uint64_t keys) {
  const std::string configuration(21, '\0');
  const std::string files = std::string("\1\6\0", 3) + "d/root";
  const std::string version = packed('\1', '\1', height, '\0', '\0') + varint(root.size()) + varint(keys);
  fs::create_directories(folder / "d");
  write_file(folder / "d/root", root);
  write_file(folder / "manifest.ocdbt", ocdbt_manifest(configuration + files + version));
}

std::string zstd_run(char value, std::uint64_t size) {
  constexpr std::uint64_t kBlock = 1U << 17U;
  constexpr std::uint32_t kRunOfOneByte = 2;
  std::string frame("\x28\xb5\x2f\xfd\0\x58", 6);  // no size is given, and the window has 2 MiB
  do {
    const auto count = static_cast<std::uint32_t>(std::min(size, kBlock));
    size -= count;
    frame += packed(count << 3U | kRunOfOneByte | (size == 0 ? 1U : 0U)).substr(0, 3) + value;
  } while (size > 0);
  return frame;
}

}  // namespace ckptcheck
