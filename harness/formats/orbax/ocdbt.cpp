#include "harness/formats/orbax/ocdbt.h"

#include <boost/crc.hpp>
#include <set>

#include "harness/formats/chunks/decompressor.h"
#include "harness/formats/open.h"
#include "harness/tree/limits.h"

namespace ckptcheck {
namespace {

using U64 = std::uint64_t;
using Numbers = std::vector<U64>;

constexpr std::string_view kManifestMagic = "\x0c\xdb\x3a\x2a";
constexpr std::string_view kNodeMagic = "\x0c\xdb\x20\xde";
constexpr U64 kLargestNode = U64{128} << 20U;
constexpr U64 kLargestIndex = U64{512} << 20U;  // all nodes, keys and names, decoded
constexpr U64 kMostEntries = 2'000'000;

// The decoded content of a manifest or a node.
class Body {
 public:
  Body(std::string name, std::string bytes)
      : name_(std::move(name)), bytes_(std::make_shared<const std::string>(std::move(bytes))) {}

  [[noreturn]] void fail(std::string_view cause) const {
    throw Error("{}: {}; the file is corrupt", name_, cause);
  }

  U64 position() const { return position_; }
  U64 left() const { return bytes_->size() - position_; }

  std::string_view take(U64 count) {
    if (count > left()) fail("a part of the OCDBT index ends early");
    position_ += count;
    return std::string_view(*bytes_).substr(position_ - count, count);
  }

  unsigned byte() { return static_cast<unsigned char>(take(1)[0]); }

  U64 varint() {
    U64 value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const U64 part = byte();
      value |= (part & 0x7FU) << shift;
      if (part < 0x80) return value;
    }
    fail("a number in the OCDBT index is too long");
  }

  Numbers varints(U64 count) {
    if (count > left()) fail("a part of the OCDBT index ends early");
    if (count > kMostEntries)
      throw LimitError("its OCDBT index has more than {} entries, which is our limit", kMostEntries);
    Numbers values(count);
    for (U64& value : values) value = varint();
    return values;
  }

  Region value(U64 size, const std::string& key) {
    const U64 start = position_;
    take(size);
    return {fmt::format("{}: {}", name_, key),
            [bytes = bytes_, start](U64 offset, std::span<std::byte> into) {
              bytes->copy(reinterpret_cast<char*>(into.data()), into.size(), start + offset);
            },
            size};
  }

 private:
  std::string name_;
  std::shared_ptr<const std::string> bytes_;
  U64 position_ = 0;
};

// A node's file, and the part of its path that the files named in that node start with.
struct DataFile {
  std::string path;
  U64 base_size;
};

struct NodeReference {
  DataFile file;
  U64 offset, size, height;
  std::string key_prefix;
};

class Reader {
 public:
  explicit Reader(const fs::path& folder) : manifest_(folder / kOcdbtManifest) {}

  StoredValues read() && {
    Body body = decode(Region::of_file(manifest_), kManifestMagic, "an OCDBT manifest");
    if (is_numbered(body)) {
      body = decode(Region::of_file(newest_manifest()), kManifestMagic, "an OCDBT manifest");
      if (is_numbered(body)) body.fail("a numbered manifest lists no version");
    }
    const std::vector<DataFile> files = read_files(body, "");
    const U64 versions = body.varints(body.varint()).size();
    if (versions == 0) body.fail("the manifest lists no version");
    const U64 height = static_cast<unsigned char>(body.take(versions).back());
    const auto newest = [&] { return body.varints(versions).back(); };
    const NodeReference root{file_at(body, files, newest()), newest(), newest(), height};
    const U64 keys = newest();
    if (keys > 0) read_node(root);
    if (values_.size() != keys)
      body.fail(fmt::format("it counts {} keys, but its tree has {}", keys, values_.size()));
    return std::move(values_);
  }

 private:
  void spend(U64 bytes) {
    decoded_ += bytes;
    if (decoded_ > kLargestIndex)
      throw LimitError("its OCDBT index decodes to more than {}, which is our limit",
                       show_bytes(kLargestIndex));
  }

  Body decode(const Region& stored, std::string_view magic, std::string_view what) {
    Cursor header(stored, 0, std::string(what));
    if (header.take(magic.size()) != magic)
      throw Error("{}: expected {}; the file is corrupt", stored.name, what);
    if (const U64 size = header.number<U64>(); size != stored.size)
      throw Error("{}: {} has {} of its {} bytes; the file is truncated or corrupt", stored.name, what,
                  stored.size, size);
    if (stored.size > kLargestNode) refuse_large_node();
    Body plain(stored.name, without_crc32c(stored, what));
    plain.take(header.position());
    const U64 version = plain.varint();
    const U64 compression = plain.varint();
    if (version != 0 || compression > 1) throw UnreadFormat(stored.name, "a newer version of OCDBT");
    spend(stored.size);
    if (compression == 0) return plain;

    const auto zstd = zstd_decompressor(Region::of_text(stored.name, plain.take(plain.left())));
    std::string bytes;
    std::array<char, 16384> buffer{};
    while (const std::size_t count = zstd->read(std::as_writable_bytes(std::span(buffer)))) {
      if (bytes.size() + count > kLargestNode) refuse_large_node();
      spend(count);
      bytes.append(buffer.data(), count);
    }
    return {stored.name, std::move(bytes)};
  }

  [[noreturn]] static void refuse_large_node() {
    throw LimitError("a node of its OCDBT index is larger than {}, which is our limit",
                     show_bytes(kLargestNode));
  }

  // Reads the store's configuration.
  static bool is_numbered(Body& body) {
    constexpr U64 kUuidBytes = 16;
    body.take(kUuidBytes);
    const U64 kind = body.varint();
    body.varints(2);                       // the largest inline value and node
    body.byte();                           // the arity of the tree of versions
    if (body.varint() != 0) body.take(4);  // the level of compression
    if (kind > 1) body.fail("the manifest is of no known kind");
    return kind == 1;
  }

  fs::path newest_manifest() const {
    fs::path newest;
    for (const fs::path& entry : entries_now(manifest_.parent_path())) {
      if (entry.filename() != kOcdbtManifest && is_ocdbt_manifest(entry.filename().native()))
        newest = std::max(newest, entry);
    }
    if (newest.empty()) throw Error("{}: the numbered manifest that it needs is missing", manifest_.string());
    return newest;
  }

  // Each string starts with some of the one before it. A third column of numbers may precede their bytes.
  Words read_strings(Body& body, U64 count, Numbers* third) {
    const Numbers shared = body.varints(std::max<U64>(count, 1) - 1);
    const Numbers own = body.varints(count);
    if (third != nullptr) *third = body.varints(count);
    Words strings;
    for (U64 i = 0; i < count; ++i) {
      if (i > 0 && shared[i - 1] > strings.back().size()) body.fail("a key shares more than there is");
      strings.push_back((i > 0 ? strings.back().substr(0, shared[i - 1]) : "").append(body.take(own[i])));
      spend(sizeof(std::string) + strings.back().size());
      if (third != nullptr && (*third)[i] > strings.back().size())
        body.fail("a prefix is longer than its key");
    }
    return strings;
  }

  std::vector<DataFile> read_files(Body& body, const std::string& base) {
    Numbers bases;
    std::vector<DataFile> files;
    for (const std::string& path : read_strings(body, body.varint(), &bases)) {
      spend(base.size());
      files.push_back({base + path, base.size() + bases[files.size()]});
    }
    return files;
  }

  const DataFile& file_at(const Body& body, const std::vector<DataFile>& files, U64 index) {
    if (index >= files.size()) body.fail("an entry names a data file that is not listed");
    spend(files[index].path.size());
    return files[index];
  }

  const Region& open(const DataFile& file) {
    const auto found = files_.find(file.path);
    if (found != files_.end()) return found->second;
    return files_[file.path] = Region::of_file(named_file(manifest_, file.path));
  }

  void read_node(const NodeReference& node) {
    const Region stored = open(node.file).part(node.offset, node.size, "a node of the OCDBT index");
    Body body = decode(stored, kNodeMagic, fmt::format("a node of the OCDBT index at byte {}", node.offset));
    if (!visited_.emplace(node.file.path, node.offset).second || body.byte() != node.height)
      body.fail("a node of the OCDBT index is out of place");
    const std::vector<DataFile> files = read_files(body, node.file.path.substr(0, node.file.base_size));
    const U64 count = body.varint();
    if (node.height == 0) return read_leaf(body, files, node.key_prefix, read_strings(body, count, nullptr));
    Numbers prefixes;
    const Words keys = read_strings(body, count, &prefixes);
    const Numbers ids = body.varints(count), offsets = body.varints(count), sizes = body.varints(count);
    for (U64 i = 0; i < count; ++i)
      read_node({file_at(body, files, ids[i]), offsets[i], sizes[i], node.height - 1,
                 node.key_prefix + keys[i].substr(0, prefixes[i])});
  }

  void read_leaf(Body& body, const std::vector<DataFile>& files, const std::string& prefix,
                 const Words& keys) {
    if (values_.size() + keys.size() > kMostEntries)
      throw LimitError("its OCDBT index has more than {} entries, which is our limit", kMostEntries);
    const Numbers sizes = body.varints(keys.size()), kinds = body.varints(keys.size());
    const U64 indirect = std::ranges::count(kinds, 1);
    const Numbers ids = body.varints(indirect), offsets = body.varints(indirect);
    for (U64 i = 0, next = 0; i < keys.size(); ++i) {
      if (kinds[i] > 1) body.fail("a value is stored in no known way");
      spend(prefix.size());
      const std::string key = prefix + keys[i];
      Region value;
      if (kinds[i] == 0) {
        value = body.value(sizes[i], key);
      } else {
        value = open(file_at(body, files, ids[next])).part(offsets[next], sizes[i], key);
        value.name += ": " + key;
        ++next;
      }
      if (!values_.emplace(key, std::move(value)).second) body.fail("two values have one key");
    }
  }

  fs::path manifest_;
  std::map<std::string, Region> files_;
  std::set<std::pair<std::string, U64>> visited_;
  U64 decoded_ = 0;
  StoredValues values_;
};

}  // namespace

StoredValues read_ocdbt(const fs::path& folder) { return Reader(folder).read(); }

bool is_ocdbt_manifest(std::string_view name) {
  constexpr std::string_view kStart = "manifest.";
  return name == kOcdbtManifest ||
         (name.starts_with(kStart) && name.size() == kStart.size() + 16 &&
          name.find_first_not_of("0123456789abcdef", kStart.size()) == std::string_view::npos);
}

std::string without_crc32c(const Region& bytes, std::string_view what) {
  const U64 size = std::max<U64>(bytes.size, 4) - 4;
  const auto expected = Cursor(bytes, size, std::string(what)).number<std::uint32_t>();
  std::string content = bytes.start(size);
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(content.data(), content.size());
  if (crc.checksum() != expected)
    throw Error("{}: {} has CRC {:08x}, but says {:08x}; the file is corrupt", bytes.name, what,
                crc.checksum(), expected);
  return content;
}

}  // namespace ckptcheck
