#include "harness/formats/keras/hdf5.h"

#include "harness/formats/array_type.h"
#include "harness/formats/chunks/decompressed.h"
#include "harness/formats/chunks/grid.h"
#include "harness/formats/keras/hdf5_walk.h"
#include "harness/tree/limits.h"

namespace ckptcheck {
namespace {

constexpr std::uint64_t kMostCopiedBytes = std::uint64_t{512} << 20U;

// HDF5's checksum sums big-endian words of 16 bits, and the sums of those sums.
void check_fletcher32(const Region& chunk) {
  constexpr std::uint64_t kModulus = 65535;
  Cursor cursor(chunk, 0, "a chunk");
  std::uint64_t sum = 0, sums = 0;
  while (cursor.left() > 4) {
    const std::string_view bytes = cursor.take(std::min<std::uint64_t>(cursor.left() - 4, kChunkBytes));
    for (std::size_t at = 0; at < bytes.size(); at += 2) {
      sum += static_cast<unsigned char>(bytes[at]) * std::uint64_t{256};
      if (at + 1 < bytes.size()) sum += static_cast<unsigned char>(bytes[at + 1]);
      sums += sum;
    }
    sum %= kModulus;
    sums %= kModulus;
  }
  if (cursor.number<std::uint16_t>() % kModulus != sum || cursor.number<std::uint16_t>() % kModulus != sums)
    throw Error("{}: a chunk does not match its Fletcher-32 checksum; the file is corrupt", chunk.name);
}

// Builds the tree from the parser's messages. It trusts none of their numbers.
class Builder {
 public:
  explicit Builder(const Region& file) : file_(file) {}

  void receive(const Message& message) {
    if (message.size() < 3) damaged("", "its parser lost its way");
    const std::string& kind = message[0];
    const std::string& path = message[1];
    if (kind == hdf5::kDamaged) damaged(path, message[2]);
    if (kind == hdf5::kUnread)
      throw UnreadFormat(file_.name, fmt::format("an HDF5 file with {} at {}", message[2], path));
    if (kind == hdf5::kLimit) throw LimitError("{}, which is our limit", message[2]);
    for (const std::string& part : message) copied_ += part.size();
    if (copied_ > kMostCopiedBytes)
      throw LimitError("its names, strings and attributes have more than {}, which is our limit",
                       show_bytes(kMostCopiedBytes));
    if (kind == hdf5::kStrings) return add_strings(path, unpacked(message[2]), std::span(message).subspan(3));
    if (message.size() != (kind == hdf5::kChunked ? 8U : 5U) || unpacked(message[3]).empty())
      damaged(path, "its parser lost its way");
    add_numbers(message);
  }

  [[noreturn]] void damaged(const std::string& path, std::string_view cause) const {
    throw Error("{}: {}{}{}; the HDF5 file is truncated or corrupt", file_.name, path,
                path.empty() ? "" : ": ", cause);
  }

  Checkpoint result{"HDF5"};

 private:
  void add_strings(const std::string& path, const Shape& shape, std::span<const std::string> strings) {
    copied_ += strings.size() * (sizeof(Value) + path.size());
    if (copied_ > kMostCopiedBytes) throw LimitError("it has more strings than our limit");
    if (shape.empty() && strings.size() == 1) return add_distinct(result.tree, path, Value(strings[0]));
    add_distinct_values(result.tree, path, Value::list_of(strings));
  }

  void add_numbers(const Message& message) {
    const std::string& kind = message[0];
    const std::string& path = message[1];
    const ArrayType type = ArrayType::named(message[2]);
    Shape shape = unpacked(message[3]);
    const std::int64_t width = shape.back();
    const bool is_wide = !type.foreign.empty() && width > 1;  // its bytes are one more dimension
    if (!is_wide) shape.pop_back();
    const auto size = checked_byte_size(type.dtype, shape);
    if (!size || (!is_wide && std::cmp_not_equal(width, size_of(type.dtype))) ||
        (kind == hdf5::kInline ? message[4].size() != *size : message[4].empty()))
      damaged(path, "its type and its shape do not go together");

    Tensor array{type.dtype, shape};
    if (kind == hdf5::kInline) {
      array.read = Region::of_text(file_.name, message[4]).read;
    } else if (kind == hdf5::kFilled) {
      array.read = repeating(message[4]);
    } else if (kind == hdf5::kContiguous) {
      array.read = file_.part(unpacked(message[4]).at(0), *size, "the dataset " + path).read;
    } else {
      Shape chunk = unpacked(message[5]);
      if (is_wide) chunk.push_back(width);
      array.read = join_chunks(message, ChunkGrid(file_.name, type.dtype, shape, chunk, chunks_left_), width);
    }
    array.read = type.little_endian(std::move(array.read));
    const std::string_view holder = std::string_view(path).substr(0, std::max(path.rfind('/') + 1, 1UL) - 1);
    if (holder.ends_with(hdf5::kAttributes) && *size == 0)
      return add_distinct(result.tree, path, Value(Value::List{}));
    if (holder.ends_with(hdf5::kAttributes) && type.foreign.empty())
      return add_distinct(result.tree, path, as_scalar(std::move(array)));
    add_array(result.tree, path, type, std::move(array));
  }

  ByteReader join_chunks(const Message& message, const ChunkGrid& grid, std::size_t width) {
    const std::string& path = message[1];
    const Shape filters = unpacked(message[6]);
    const Shape places = unpacked(message[7]);
    if (places.size() != 3 * grid.count() || filters.size() > 32) damaged(path, "its parser lost its way");
    ByteReader fill = repeating(message[4]);
    std::size_t next = 0;
    const auto chunk_at = [&](const Shape& /*index*/) {
      const std::span place = std::span(places).subspan(3 * next++, 3);
      if (place[1] == 0) return fill;
      Region chunk = file_.part(place[0], place[1], "a chunk of " + path);
      chunk.name += ": " + path;
      Shape applied;
      for (std::size_t i = 0; i < filters.size(); ++i) {
        if ((static_cast<std::uint64_t>(place[2]) >> i & 1U) == 0) applied.push_back(filters[i]);
      }
      chunk = unfiltered(std::move(chunk), applied, grid.chunk_bytes(), width);
      if (chunk.size != grid.chunk_bytes()) damaged(path, "a chunk has another size than its shape says");
      return chunk.read;
    };
    return grid.join(chunk_at).read;
  }

  Region unfiltered(Region chunk, Shape filters, std::uint64_t size, std::size_t width) {
    while (!filters.empty()) {
      const std::int64_t filter = filters.back();
      filters.pop_back();
      if (filter == hdf5::kDeflate) {
        const std::uint64_t checksums = std::ranges::count(filters, hdf5::kFletcher32);
        chunk = decompressed(chunk, size + 4 * checksums, zlib_decompressor);
      } else if (filter == hdf5::kShuffle) {
        if (chunk.size > kLargestWholeBlock)
          throw LimitError("a shuffled chunk has {}; our limit is {}", show_bytes(chunk.size),
                           show_bytes(kLargestWholeBlock));
        chunk = decompressed(chunk, chunk.size, unshuffler(width));
      } else {
        result.checks.push_back({chunk.size, [chunk] { check_fletcher32(chunk); }});
        chunk = chunk.part(0, chunk.size - 4, "a chunk with a checksum");
      }
    }
    return chunk;
  }

  const Region& file_;
  std::uint64_t chunks_left_ = kMostChunks;
  std::uint64_t copied_ = 0;
};

}  // namespace

Checkpoint read_hdf5(const Region& file) {
  Builder builder(file);
  if (!run_parser_process(file, hdf5::walk, [&](const Message& message) { builder.receive(message); }))
    builder.damaged("", "the HDF5 library crashed on it, or ran out of the time or memory that it may take");
  return std::move(builder.result);
}

}  // namespace ckptcheck
