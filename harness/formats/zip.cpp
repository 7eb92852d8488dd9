#include "harness/formats/zip.h"

#include <zlib.h>

#include <memory>

#include "harness/formats/crc.h"
#include "harness/formats/inflate_cache.h"
#include "harness/tree/limits.h"

namespace ckptcheck {
namespace {

using U16 = std::uint16_t;
using U32 = std::uint32_t;
using U64 = std::uint64_t;

constexpr U64 kEndBytes = 22;
constexpr U64 kLocatorBytes = 20;
constexpr U64 kLocalHeaderBytes = 30;
constexpr U64 kInExtraField = 0xFFFFFFFF;
constexpr U64 kBestDeflateRatio = 1032;

struct Directory {
  U64 entries, offset;
};

struct Entry {
  std::string name;
  U16 flags, method;
  U32 crc;
  U64 stored_size, size, header;
};

void expect_signature(Cursor& cursor, std::string_view signature, std::string_view what) {
  const U64 at = cursor.position();
  if (cursor.take(signature.size()) != signature)
    cursor.region().fail(at, fmt::format("expected {} here; the file is corrupt", what));
}

Directory find_directory(const Region& file) {
  const U64 searched = std::min(file.size, kEndBytes + 0xFFFF);
  const std::string tail = file.text(file.size - searched, searched, "");
  // A checkpoint stored inside this one has an end record too; ours is the one that its comment leads to the
  // end.
  const auto is_end = [&](std::size_t at) {
    return at + kEndBytes + static_cast<unsigned char>(tail[at + 20]) +
               256 * U64{static_cast<unsigned char>(tail[at + 21])} ==
           searched;
  };
  std::size_t found = searched < kEndBytes ? std::string::npos : tail.rfind("PK\5\6", searched - kEndBytes);
  while (found != std::string::npos && !is_end(found))
    found = found == 0 ? std::string::npos : tail.rfind("PK\5\6", found - 1);
  if (found == std::string::npos)
    file.fail(file.size, "the zip archive does not end with its directory; the file is truncated or corrupt");
  const U64 end = file.size - searched + found;
  if (end >= kLocatorBytes && file.text(end - kLocatorBytes, 4, "") == "PK\6\7") {
    Cursor locator(file, end - kLocatorBytes + 8, "the zip64 locator");
    Cursor record(file, locator.number<U64>(), "the zip64 end record");
    expect_signature(record, "PK\6\6", "the zip64 end record");
    record.skip(28);
    const auto entries = record.number<U64>();
    record.skip(8);
    return {entries, record.number<U64>()};
  }
  Cursor record(file, end + 10, "the zip end record");
  const auto entries = record.number<U16>();
  record.skip(4);
  return {entries, record.number<U32>()};
}

Entry read_entry(Cursor& cursor) {
  expect_signature(cursor, "PK\1\2", "an entry of the zip directory");
  Entry entry{};
  cursor.skip(4);
  entry.flags = cursor.number<U16>();
  entry.method = cursor.number<U16>();
  cursor.skip(4);
  entry.crc = cursor.number<U32>();
  entry.stored_size = cursor.number<U32>();
  entry.size = cursor.number<U32>();
  const auto name_size = cursor.number<U16>();
  const auto extra_size = cursor.number<U16>();
  const auto comment_size = cursor.number<U16>();
  cursor.skip(8);
  entry.header = cursor.number<U32>();
  entry.name = cursor.take(name_size);
  const U64 extra_end = cursor.position() + extra_size;
  while (cursor.position() + 4 <= extra_end) {
    const auto id = cursor.number<U16>();
    const U64 size = cursor.number<U16>();
    const U64 field_end = std::min(extra_end, cursor.position() + size);
    for (U64* value : {&entry.size, &entry.stored_size, &entry.header}) {
      if (id == 1 && *value == kInExtraField && cursor.position() + 8 <= field_end)
        *value = cursor.number<U64>();
    }
    cursor.skip(field_end - cursor.position());
  }
  cursor.skip(extra_end - cursor.position() + comment_size);
  return entry;
}

void inflate_member(const Region& stored, const std::function<bool(std::span<const std::byte>)>& take) {
  constexpr U64 kStep = 65536;
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, inflateEnd);
  std::string input;
  std::vector<std::byte> output(kStep);
  for (U64 offset = 0;;) {
    if (stream.avail_in == 0) {
      input = stored.text(offset, std::min(kStep, stored.size - offset), "");
      offset += input.size();
      stream.next_in = reinterpret_cast<Bytef*>(input.data());
      stream.avail_in = input.size();
    }
    stream.next_out = reinterpret_cast<Bytef*>(output.data());
    stream.avail_out = output.size();
    const int result = inflate(&stream, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END) {
      throw Error("{}: the deflated data is corrupt: {}", stored.name,
                  stream.msg != nullptr ? stream.msg : "it ends early");
    }
    if (!take(std::span(output).first(output.size() - stream.avail_out)) || result == Z_STREAM_END) return;
  }
}

Region open_member(const Region& file, const Entry& entry) {
  const std::string what = fmt::format("the member \"{}\"", entry.name);
  if ((entry.flags & 1U) != 0) throw UnreadFormat(file.name, "an encrypted zip archive");
  // The local header's own sizes may be zero, but only it knows its padding.
  Cursor local(file.part(entry.header, kLocalHeaderBytes + entry.name.size(), what), 0, what);
  const bool is_header = local.take(26).starts_with("PK\3\4");
  const U64 name_size = local.number<U16>();
  const U64 padding = local.number<U16>();
  if (!is_header || name_size != entry.name.size() || local.take(name_size) != entry.name)
    file.fail(entry.header, fmt::format("expected the header of {} here; the file is corrupt", what));
  Region stored = file.part(entry.header + local.position() + padding, entry.stored_size, what);
  stored.name = fmt::format("{}: {}", file.name, entry.name);
  if (entry.method != 0 && entry.method != Z_DEFLATED)
    throw UnreadFormat(file.name, fmt::format("a zip archive with compression method {}", entry.method));
  if (entry.method == 0 ? entry.size != stored.size : entry.size / kBestDeflateRatio > stored.size) {
    file.fail(entry.header, fmt::format("{} claims to hold {} bytes in {}; the file is corrupt", what,
                                        entry.size, stored.size));
  }
  if (entry.method == 0) return stored;
  return with_inflate_cache(stored, entry.size, [stored](const auto& take) { inflate_member(stored, take); });
}

void check_crc(const std::string& member, U32 crc, U32 expected) {
  if (crc == expected) return;
  throw Error("{}: has CRC {:08x}, but the archive says {:08x}; the file is corrupt", member, crc, expected);
}

}  // namespace

ZipArchive read_zip(const Region& file) {
  const Directory directory = find_directory(file);
  if (directory.entries > kMostKeys)
    file.fail(directory.offset, fmt::format("the zip directory counts {} members; our limit is {}",
                                            directory.entries, kMostKeys));
  Cursor cursor(file, directory.offset, "the zip directory");
  U64 stored = 0;
  double inflated = 0;
  ZipArchive archive;
  bool has_crcs = false;
  for (U64 i = 0; i < directory.entries; ++i) {
    const U64 at = cursor.position();
    const Entry entry = read_entry(cursor);
    if (entry.name.ends_with('/') && entry.size == 0) continue;
    const auto [slot, fresh] = archive.members.emplace(entry.name, open_member(file, entry));
    if (!fresh)
      file.fail(at, fmt::format("two members are named \"{}\", so one would hide the other", entry.name));
    if (stored += entry.stored_size; stored > file.size)
      file.fail(at, "the members of the zip archive overlap; the file is corrupt");
    archive.order.push_back(entry.name);
    inflated += static_cast<double>(entry.size);
    archive.checks.push_back({entry.size, [name = slot->second.name, crc = watch_crc(slot->second),
                                           expected = entry.crc] { check_crc(name, crc(), expected); }});
    if (entry.crc == 0 && entry.method == 0 && entry.size > 0) archive.unwritten.insert(entry.name);
    has_crcs = has_crcs || entry.crc != 0;
  }
  if (cursor.take(4) == "PK\1\2")
    file.fail(cursor.position() - 4,
              "the zip directory has more entries than it counts; the file is corrupt");
  require_proportionate(inflated, file.size, "members");
  if (!has_crcs) archive.checks.clear();
  std::erase_if(archive.unwritten, [&](const std::string& name) {
    return !has_crcs || archive.members.at(name).start(4096).find_first_not_of('\0') != std::string::npos;
  });
  return archive;
}

}  // namespace ckptcheck
