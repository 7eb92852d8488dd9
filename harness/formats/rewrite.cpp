#include "harness/formats/rewrite.h"

#include <re2/re2.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>

#include "harness/formats/json.h"
#include "harness/formats/pickle/rewrite.h"
#include "harness/formats/safetensors.h"
#include "harness/formats/zip.h"

namespace ckptcheck {
namespace {

std::uint64_t number_at(std::string_view bytes, std::size_t offset, std::size_t width) {
  std::uint64_t number = 0;
  bytes.copy(reinterpret_cast<char*>(&number), width, std::min(offset, bytes.size()));
  return number;
}

// Everything but the strings that change keeps its spelling.
std::string edit_json(std::string_view text, const StringEdit& edit) {
  static const RE2 kString(R"re(("(?:[^"\\\n]|\\.)*"))re", RE2::Latin1);
  std::string result;
  re2::StringPiece rest(text.data(), text.size());
  std::size_t done = 0;
  for (re2::StringPiece literal; RE2::FindAndConsume(&rest, kString, &literal);) {
    const std::string_view spelt(literal.data(), literal.size());
    const std::string plain = *parse_json(spelt, {}).as<std::string>();
    const std::string edited = edit(plain);
    if (edited == plain) continue;
    const auto at = static_cast<std::size_t>(literal.data() - text.data());
    result.append(text.substr(done, at - done)).append(to_json(edited));
    done = at + spelt.size();
  }
  return result.append(text.substr(done));
}

bool is_json(std::string_view text) {
  try {
    return parse_json(text, {}), true;
  } catch (const Error&) {
    return false;
  }
}

// A log's lines may start with a bracket too.
std::string edit_text(std::string_view text, const StringEdit& edit) {
  const bool may_be_json = text.starts_with('{') || text.starts_with('[');
  return may_be_json && (is_json(text.substr(0, text.find('\n'))) || is_json(text)) ? edit_json(text, edit)
                                                                                    : edit(std::string(text));
}

std::string edit_safetensors(std::string_view bytes, const StringEdit& edit) {
  constexpr std::size_t kWidth = 8;
  const std::string_view header = bytes.substr(kWidth, number_at(bytes, 0, kWidth));
  std::string edited = edit_json(header, edit);
  if (edited == header) return std::string(bytes);
  edited.append((kWidth - edited.size() % kWidth) % kWidth, ' ');
  return little_endian(edited.size(), kWidth).append(edited).append(bytes.substr(kWidth + header.size()));
}

// The strings of an array all have one length, which its header gives.
std::string edit_npy(std::string_view bytes, const StringEdit& edit) {
  constexpr std::size_t kLengthAt = 8, kHeaderAt = 10, kAlignment = 64;
  static const RE2 kStrings(R"('descr': '<U([1-9]\d{0,8})')");
  if (bytes.size() < kHeaderAt || bytes[6] != 1) return std::string(bytes);
  std::string header(bytes.substr(kHeaderAt, number_at(bytes, kLengthAt, 2)));
  const std::string_view data = bytes.substr(kHeaderAt + header.size());
  if (header.find("'descr': '|O'") != std::string::npos)
    return std::string(bytes.substr(0, kHeaderAt)) + header + pickle::with_strings_edited(data, edit);
  std::size_t length = 0;
  if (!RE2::PartialMatch(header, kStrings, &length)) return std::string(bytes);

  std::vector<std::u32string> items;
  bool changes = false;
  for (std::size_t at = 0; at + 4 * length <= data.size(); at += 4 * length) {
    std::string text;
    for (std::size_t i = 0; i < length && number_at(data, at + 4 * i, 4) != 0; ++i)
      text += utf8_of(static_cast<char32_t>(number_at(data, at + 4 * i, 4)));
    const std::string edited = edit(text);
    changes = changes || edited != text;
    items.push_back(code_points(edited));
  }
  if (!changes) return std::string(bytes);

  for (const std::u32string& item : items) length = std::max(length, item.size());
  RE2::Replace(&header, kStrings, fmt::format("'descr': '<U{}'", length));
  header.resize(header.rfind('}') + 1);
  header.append(kAlignment - 1 - (kHeaderAt + header.size()) % kAlignment, ' ').push_back('\n');
  std::string result = std::string(bytes.substr(0, kLengthAt)) + little_endian(header.size(), 2) + header;
  for (std::u32string& item : items) {
    item.resize(length);
    for (const char32_t point : item) result += little_endian(point, 4);
  }
  return result;
}

// Members are stored, and aligned as torch.load needs for mmap.
std::string zip_of(const Words& names, const Words& contents) {
  constexpr std::size_t kAlignment = 64, kLocalHeader = 30, kVersion = 20, kUtf8Names = 0x800,
                        kFirstDay = 0x21;
  const auto u16 = [](std::size_t number) { return little_endian(number, 2); };
  const auto u32 = [](std::size_t number) { return little_endian(number, 4); };
  std::string file, directory;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const std::string& data = contents[i];
    const uLong crc = crc32_z(0, reinterpret_cast<const Bytef*>(data.data()), data.size());
    const std::string entry = u16(kVersion) + u16(kUtf8Names) + u32(0) + u16(kFirstDay) + u32(crc) +
                              u32(data.size()) + u32(data.size()) + u16(names[i].size());
    const std::size_t padding = kAlignment - (file.size() + kLocalHeader + names[i].size() + 4) % kAlignment;
    directory += "PK\1\2" + u16(kVersion) + entry + std::string(12, '\0') + u32(file.size()) + names[i];
    file += "PK\3\4" + entry + u16(padding + 4) + names[i] + "FB" + u16(padding) + std::string(padding, 'Z');
    file += data;
  }
  return file + directory + "PK\5\6" + u32(0) + u16(names.size()) + u16(names.size()) +
         u32(directory.size()) + u32(file.size()) + u16(0);
}

std::string edit_zip(std::string_view file, std::string_view bytes, const StringEdit& edit) {
  const ZipArchive archive = read_zip(Region::of_text(std::string(file), bytes));
  Words contents;
  std::uint64_t size = 0;
  bool changes = false;
  for (const std::string& name : archive.order) {
    const Region& member = archive.members.at(name);
    size += member.size;
    if (size > INT32_MAX || archive.order.size() >= UINT16_MAX) return std::string(bytes);
    const std::string original = member.start(member.size);
    // A storage's bytes may look like anything.
    const bool has_strings = name.ends_with(".pkl") || name.ends_with(".npy") || name.ends_with(".json");
    contents.push_back(has_strings ? with_strings_edited(name, original, edit) : original);
    changes = changes || contents.back() != original;
  }
  return changes ? zip_of(archive.order, contents) : std::string(bytes);
}

}  // namespace

std::string little_endian(std::uint64_t number, std::size_t width) {
  return {reinterpret_cast<const char*>(&number), width};
}

std::string with_strings_edited(std::string_view name, std::string_view bytes, const StringEdit& edit) {
  if (name.ends_with(".distcp")) return std::string(bytes);
  if (bytes.starts_with("PK\3\4")) return edit_zip(name, bytes, edit);
  if (bytes.starts_with("\x93NUMPY")) return edit_npy(bytes, edit);
  if (looks_like_safetensors(bytes.substr(0, 64))) return edit_safetensors(bytes, edit);
  if (bytes.starts_with('\x80')) return pickle::with_strings_edited(bytes, edit);
  const bool is_text = bytes.find('\0') == std::string_view::npos && is_utf8(bytes);
  return is_text ? edit_text(bytes, edit) : std::string(bytes);
}

}  // namespace ckptcheck
