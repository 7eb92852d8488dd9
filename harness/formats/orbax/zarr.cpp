#include "harness/formats/orbax/zarr.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "harness/formats/checkpoint.h"
#include "harness/formats/chunks/decompressed.h"
#include "harness/formats/json.h"
#include "harness/tree/glob.h"
#include "harness/tree/layout.h"
#include "harness/tree/packed.h"

namespace ckptcheck {
namespace {

constexpr std::uint64_t kLargestDescription = std::uint64_t{16} << 20U;
constexpr std::array<std::string_view, 2> kDescriptions{".zarray", "zarr.json"};

// How the elements of a chunk become bytes.
struct Encoding {
  Shape order;  // the dimensions, from the slowest to the fastest; empty if that is their own order
  bool is_big_endian = false;
  Codec codec;
  bool has_crc = false;
  // A shard holds smaller chunks, and an index of them.
  std::shared_ptr<const Encoding> inner;
  Shape inner_shape;
  bool index_has_crc = false, index_is_first = false;
};

[[noreturn]] void unread(const Node& node, std::string_view what, std::string_view name) {
  throw UnreadFormat(node.place().file, fmt::format("a Zarr array with the {} {}", what, name));
}

Shape shape_in(const Node& list) {
  Shape shape;
  for (const Node& size : list.items()) shape.push_back(size.integer(0));
  return shape;
}

Codec codec_named(const Node& name) {
  if (name.text() == "zstd") return zstd_decompressor;
  if (name.text() == "gzip" || name.text() == "zlib") return zlib_decompressor;
  if (name.text() == "blosc") return blosc_decompressor;
  unread(name, "codec", name.text());
}

ArrayType type_in(const Node& node) {
  if (node.value().as<std::string>() == nullptr) unread(node, "type", "of a record");
  ArrayType type = ArrayType::named(node.text());
  // TensorStore gives each of these narrow numbers a byte.
  if (!type.foreign.empty() && !any_glob_matches({"int[124]", "uint[124]", "float[468]_*"}, type.foreign))
    unread(node, "type", type.foreign);
  return type;
}

Encoding encoding_of_version_2(const Node& root, std::size_t rank, const ArrayType& type) {
  Encoding encoding{.is_big_endian = type.is_big_endian};
  if (const Node compressor = root.at("compressor"); !compressor.value().is_null())
    encoding.codec = codec_named(compressor.at("id"));
  if (const auto filters = root.find("filters"); filters && !filters->value().is_null()) {
    for (const Node& filter : filters->items()) unread(filter, "filter", filter.at("id").text());
  }
  if (root.at("order").one_of({"C", "F"}) == "F") {
    encoding.order.resize(rank);
    std::iota(encoding.order.rbegin(), encoding.order.rend(), 0);
  }
  return encoding;
}

Encoding encoding_of_version_3(const Node& codecs, std::size_t rank) {
  Encoding encoding;
  for (const Node& codec : codecs.items()) {
    const Node name = codec.value().as<std::string>() != nullptr ? codec : codec.at("name");
    const auto setting = [&](std::string_view key) { return codec.at("configuration").at(key); };
    const auto is_set_to = [&](std::string_view key, const char* value) {
      const Value* settings = codec.value().find("configuration");
      return settings != nullptr && settings->find(key) != nullptr && *settings->find(key) == Value(value);
    };
    if (encoding.inner || encoding.has_crc) unread(name, "further codec", name.text());
    if (name.text() == "bytes") {
      encoding.is_big_endian = is_set_to("endian", "big");
    } else if (name.text() == "crc32c") {
      encoding.has_crc = true;
    } else if (name.text() == "transpose" && encoding.order.empty()) {
      encoding.order = shape_in(setting("order"));
      Shape dimensions(rank);
      std::iota(dimensions.begin(), dimensions.end(), 0);
      if (!std::ranges::is_permutation(encoding.order, dimensions))
        setting("order").fail("is no order of the array's dimensions");
    } else if (name.text() == "sharding_indexed" && encoding.order.empty() && !encoding.codec) {
      encoding.inner = std::make_shared<Encoding>(encoding_of_version_3(setting("codecs"), rank));
      encoding.inner_shape = shape_in(setting("chunk_shape"));
      const Encoding index = encoding_of_version_3(setting("index_codecs"), rank + 1);
      if (index.codec || index.inner || index.is_big_endian || !index.order.empty())
        unread(name, "encoded index of", name.text());
      encoding.index_has_crc = index.has_crc;
      encoding.index_is_first = is_set_to("index_location", "start");
    } else {
      if (encoding.codec) unread(name, "further codec", name.text());
      encoding.codec = codec_named(name);
    }
  }
  return encoding;
}

// The bytes of one element.
std::string fill_of(const Node& fill, DType dtype, bool is_foreign) {
  static const std::map<std::string, double> kWords{
      {"NaN", NAN}, {"Infinity", INFINITY}, {"-Infinity", -INFINITY}};
  const Value& value = fill.value();
  std::string bytes(size_of(dtype), '\0');
  if (value.is_null() || (value.is_number() && value.number() == 0 && !std::signbit(value.number())))
    return bytes;
  if (value.as<Value::List>() != nullptr && parts_of(dtype) == 2 && fill.items().size() == 2)
    return fill_of(fill.items()[0], part_type(dtype), false) +
           fill_of(fill.items()[1], part_type(dtype), false);
  const auto* word = value.as<std::string>();
  if (is_foreign || parts_of(dtype) == 2 || value.as<BigInteger>() != nullptr ||
      (word != nullptr && !kWords.contains(*word)))
    unread(fill, "fill value", shortened(value.show(), 40));
  if (!is_floating(dtype) && value.as<std::int64_t>() != nullptr) {
    std::memcpy(bytes.data(), value.as<std::int64_t>(), bytes.size());
    return bytes;
  }
  const double number = word != nullptr               ? kWords.at(*word)
                        : value.as<bool>() != nullptr ? static_cast<double>(fill.boolean())
                                                      : fill.number();
  encode_all(dtype, {&number, 1}, reinterpret_cast<std::byte*>(bytes.data()));
  return bytes;
}

// Turns the stored bytes of one array's chunks into their elements.
struct ChunkDecoder {
  DType dtype;
  std::uint64_t& chunks_left;
  std::function<ByteReader(const std::string& chunk)> absent;

  ByteReader decode(Region stored, const Encoding& encoding, const Shape& shape) const {
    if (encoding.inner) return decode_shard(stored, encoding, shape);
    if (encoding.has_crc) throw UnreadFormat(stored.name, "a Zarr array with the codec crc32c on its chunks");
    const std::uint64_t size = Tensor{dtype, shape}.byte_size();
    if (encoding.codec) stored = decompressed(stored, size, encoding.codec);
    if (stored.size != size)
      throw Error("{}: the chunk has {} of its {} bytes; it is truncated or corrupt", stored.name,
                  stored.size, size);
    ByteReader elements = ArrayType{dtype, encoding.is_big_endian}.little_endian(std::move(stored.read));
    if (encoding.order.empty()) return elements;
    Shape strides(shape.size());
    std::int64_t stride = 1;
    for (auto dim = encoding.order.rbegin(); dim != encoding.order.rend(); stride *= shape[*dim++])
      strides[*dim] = stride;
    return strided(std::move(elements), dtype, shape, strides, 0).read;
  }

  ByteReader decode_shard(const Region& shard, const Encoding& encoding, const Shape& shape) const {
    constexpr std::string_view kWhat = "the shard's index";
    ++chunks_left;  // its chunks count in its place
    const ChunkGrid grid(shard.name, dtype, shape, encoding.inner_shape, chunks_left);
    const std::uint64_t size = grid.count() * 16 + (encoding.index_has_crc ? 4 : 0);
    const Region stored =
        shard.part(encoding.index_is_first ? 0 : shard.size - std::min(size, shard.size), size, kWhat);
    const std::string index = encoding.index_has_crc ? without_crc32c(stored, kWhat) : stored.start(size);
    const std::byte* numbers = std::as_bytes(std::span(index)).data();
    std::size_t next = 0;
    const auto chunk_at = [&](const Shape& place) {
      const auto offset = load<std::uint64_t>(numbers, next++);
      const auto count = load<std::uint64_t>(numbers, next++);
      if (offset == UINT64_MAX && count == UINT64_MAX)
        return absent(fmt::format("{} of {}", show_shape(place), shard.name));
      return decode(shard.part(offset, count, "a chunk"), *encoding.inner, encoding.inner_shape);
    };
    return grid.join(chunk_at).read;
  }
};

// What a chunk's key has before and between its numbers.
struct ChunkNames {
  std::string prefix, separator = ".";

  static ChunkNames of(const Node& root, bool is_version_2) {
    ChunkNames names;
    std::optional<Node> separator = root.find("dimension_separator");
    if (!is_version_2) {
      const Node scheme = root.at("chunk_key_encoding");
      if (scheme.at("name").one_of({"default", "v2"}) == "default") names = {"c", "/"};
      if (const auto settings = scheme.find("configuration")) separator = settings->find("separator");
    }
    if (separator) names.separator = separator->one_of({".", "/"});
    return names;
  }

  std::string at(const Shape& index) const {
    std::string name = prefix;
    for (const std::int64_t number : index) name += (name.empty() ? "" : separator) + std::to_string(number);
    return name.empty() ? "0" : name;
  }
};

}  // namespace

Words ZarrReader::arrays() const {
  Words paths;
  for (const auto& [key, value] : store_) {
    const std::size_t name = key.rfind('/') + 1;
    if (std::ranges::count(kDescriptions, std::string_view(key).substr(name)) > 0)
      paths.push_back(key.substr(0, std::max<std::size_t>(name, 1) - 1));
  }
  return paths;
}

std::optional<ZarrReader::Array> ZarrReader::take(const std::string& path) {
  const bool is_version_2 = store_.contains(join_key(path, kDescriptions[0]));
  const auto found = store_.find(join_key(path, kDescriptions[is_version_2 ? 0 : 1]));
  if (found == store_.end()) return std::nullopt;
  const Region description = found->second;
  if (description.size > kLargestDescription)
    throw Error("{}: is larger than {}, which is our limit", description.name,
                show_bytes(kLargestDescription));
  const Value value = parse_json(description.start(description.size), {description.name, 1});
  const Node root(value, description.name);
  if (!is_version_2 && root.at("node_type").text() != "array") return std::nullopt;
  store_.erase(found);

  const ArrayType type = type_in(root.at(is_version_2 ? "dtype" : "data_type"));
  const Shape shape = shape_in(root.at("shape"));
  const Shape chunk = shape_in(is_version_2 ? root.at("chunks")
                                            : root.at("chunk_grid").at("configuration").at("chunk_shape"));
  const ChunkGrid grid(description.name, type.dtype, shape, chunk, chunks_left_);
  const Encoding encoding = is_version_2 ? encoding_of_version_2(root, shape.size(), type)
                                         : encoding_of_version_3(root.at("codecs"), shape.size());
  for (const Node& each : root.items_at("storage_transformers"))
    unread(each, "storage transformer", each.at("name").text());
  const auto absent = [&](const std::string& name) {
    if (has_every_chunk_) throw Error("{}: the chunk {} is missing, so the array is incomplete", name_, name);
    return repeating(fill_of(root.at("fill_value"), type.dtype, !type.foreign.empty()));
  };
  const ChunkDecoder decoder{type.dtype, chunks_left_, absent};
  const ChunkNames names = ChunkNames::of(root, is_version_2);
  return Array{type, grid.join([&](const Shape& index) {
                 const std::string key = join_key(path, names.at(index));
                 const auto stored = store_.extract(key);
                 return stored ? decoder.decode(stored.mapped(), encoding, chunk) : absent(key);
               })};
}

}  // namespace ckptcheck
