#include "harness/formats/safetensors.h"

#include <algorithm>
#include <tuple>

#include "harness/formats/json.h"

namespace ckptcheck {
namespace {

constexpr std::uint64_t kLengthBytes = 8;
constexpr std::uint64_t kLargestHeader = 100'000'000;

struct Extent {
  std::uint64_t begin;
  std::uint64_t end;
  std::string key;
};

Tensor describe(const Node& entry) {
  Tensor tensor;
  static const Words kNames = dtype_names();
  tensor.dtype = *dtype_named(entry.at("dtype").one_of(kNames));
  for (const Node& size : entry.at("shape").items()) tensor.shape.push_back(size.integer(0));
  if (!checked_byte_size(tensor.dtype, tensor.shape))
    entry.fail("its shape overflows 64 bits, or ends inside a byte");
  return tensor;
}

Extent locate(const Node& entry, const Tensor& tensor) {
  const std::vector<Node> offsets = entry.at("data_offsets").items();
  if (offsets.size() != 2) entry.fail("data_offsets must be a begin and an end");
  const std::int64_t begin = offsets[0].integer(0);
  const std::int64_t end = offsets[1].integer(begin);
  if (static_cast<std::uint64_t>(end - begin) != tensor.byte_size()) {
    entry.fail(fmt::format("{} takes {} bytes, but its offsets span {}", tensor.show(), tensor.byte_size(),
                           end - begin));
  }
  return {static_cast<std::uint64_t>(begin), static_cast<std::uint64_t>(end), entry.key()};
}

void require_tiling(std::vector<Extent> extents, std::uint64_t size, const std::string& name) {
  std::sort(extents.begin(), extents.end(), [](const Extent& a, const Extent& b) {
    return std::tie(a.begin, a.end) < std::tie(b.begin, b.end);
  });
  std::uint64_t covered = 0;
  for (const Extent& extent : extents) {
    if (extent.begin != covered) {
      throw Error("{}: {}: starts at data byte {}, but the tensor before it ends at {}", name, extent.key,
                  extent.begin, covered);
    }
    if (extent.end > size) {
      throw Error("{}: {}: ends at data byte {} of {}; the file is truncated", name, extent.key, extent.end,
                  size);
    }
    covered = extent.end;
  }
  if (covered != size) throw Error("{}: {} bytes follow the last tensor", name, size - covered);
}

}  // namespace

bool looks_like_safetensors(std::string_view first_bytes) {
  // A header is shorter than 4 GiB, so its length ends in four zero bytes.
  if (first_bytes.size() <= kLengthBytes || first_bytes.substr(4, 4) != std::string_view("\0\0\0\0", 4))
    return false;
  std::string header;
  for (const char letter : first_bytes.substr(kLengthBytes, 256)) {
    if (letter != ' ' && letter != '\n') header += letter;
  }
  return header.starts_with("{\"") || header == "{}";
}

Checkpoint read_safetensors_file(const Region& file) {
  const std::string& name = file.name;
  const auto length = Cursor(file, 0, "the header's length").number<std::uint64_t>();
  if (length > kLargestHeader)
    file.fail(0, fmt::format("not a safetensors file, or beyond our limit of {} bytes (header length {})",
                             kLargestHeader, length));
  const std::uint64_t data = kLengthBytes + length;
  if (data > file.size) {
    throw Error("{}: the header ends at byte {} of {}; the file is truncated", name, data, file.size);
  }
  const Value header = parse_json(file.text(kLengthBytes, length, ""), {name, 0});

  Checkpoint checkpoint{"safetensors"};
  std::vector<Extent> extents;
  for (const Node& entry : Node(header, name).fields()) {
    if (entry.key() == "__metadata__") {
      for (const Node& pair : entry.value().is_null() ? std::vector<Node>{} : entry.fields())
        checkpoint.metadata.push_back({pair.key(), pair.text()});
      continue;
    }
    Tensor tensor = describe(entry);
    extents.push_back(locate(entry, tensor));
    tensor.read = starting_at(file.read, data + extents.back().begin);
    checkpoint.tree.emplace(entry.key(), std::move(tensor));
  }
  require_tiling(std::move(extents), file.size - data, name);
  return checkpoint;
}

Tree read_safetensors(const fs::path& path) { return read_safetensors_file(Region::of_file(path)).tree; }

void write_safetensors(const Tree& tensors, const ByteSink& sink) {
  std::vector<std::pair<std::string_view, const Tensor*>> order;
  for (const auto& [key, leaf] : tensors) order.emplace_back(key, &std::get<Tensor>(leaf));
  // Wide elements first, so that every tensor is aligned.
  std::stable_sort(order.begin(), order.end(), [](const auto& a, const auto& b) {
    return size_of(a.second->dtype) > size_of(b.second->dtype);
  });

  Value::Table header{{"__metadata__", Value::Table{{"format", "pt"}}}};  // transformers asks for it
  std::uint64_t offset = 0;
  for (const auto& [key, tensor] : order) {
    header.push_back({std::string(key),
                      Value::Table{{"dtype", name_of(tensor->dtype)},
                                   {"shape", Value::list_of(tensor->shape)},
                                   {"data_offsets", Value::List{offset, offset + tensor->byte_size()}}}});
    offset += tensor->byte_size();
  }
  std::string text = to_json(header);
  text.append((kLengthBytes - text.size() % kLengthBytes) % kLengthBytes, ' ');
  const std::uint64_t length = text.size();
  sink(std::as_bytes(std::span(&length, 1)));
  sink(std::as_bytes(std::span(text)));
  for (const auto& [key, tensor] : order) tensor->stream(sink);
}

void write_safetensors(const Tree& tensors, const fs::path& path) {
  File file = File::create(path);
  write_safetensors(tensors, [&](std::span<const std::byte> bytes) { file.write(bytes); });
}

}  // namespace ckptcheck
