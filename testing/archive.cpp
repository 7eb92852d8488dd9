#include "testing/archive.h"

#include <fmt/core.h>
#include <zlib.h>

#include "harness/tree/layout.h"

namespace ckptcheck {
namespace {

using U16 = std::uint16_t;
using U32 = std::uint32_t;
using U64 = std::uint64_t;

template <typename... Numbers>
std::string packed(Numbers... numbers) {
  return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
}

std::string pickled(std::string_view text) {
  return "X" + packed(static_cast<U32>(text.size())).append(text);
}
std::string pickled(std::int64_t number) { return "\x8a\x08" + packed(number); }

std::string pickled(const Shape& shape) {
  std::string tuple = "(";
  for (const std::int64_t size : shape) tuple += pickled(size);
  return tuple + "t";
}

}  // namespace

Tensor bytes_of(std::string_view text) {
  return Tensor::from_bytes(DType::kU8, {std::ssize(text)}, std::as_bytes(std::span(text)));
}

void write_zip(const fs::path& path, const Tree& members) {
  File file = File::create(path);
  std::string directory;
  U64 offset = 0;
  for (const auto& [name, leaf] : members) {
    const auto& tensor = std::get<Tensor>(leaf);
    const auto name_size = static_cast<U16>(name.size());
    const auto padding = static_cast<U16>(64 - (offset + 30 + name_size) % 64);
    const std::string header =
        "PK\3\4" + std::string(22, '\0') + packed(name_size, padding) + name + std::string(padding, '\0');
    file.write(header);
    uLong crc = 0;
    tensor.stream([&](std::span<const std::byte> bytes) {
      crc = crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
      file.write(bytes);
    });
    directory += "PK\1\2" + std::string(12, '\0') +
                 packed(static_cast<U32>(crc), ~U64{0}, name_size, U16{28}, U16{0}, U64{0}, ~U32{0}) + name +
                 packed(U16{1}, U16{24}, tensor.byte_size(), tensor.byte_size(), offset);
    offset += header.size() + tensor.byte_size();
  }
  const U64 count = members.size();
  file.write(directory + "PK\6\6" +
             packed(U64{44}, U32{0}, U64{0}, count, count, U64{directory.size()}, offset) + "PK\6\7" +
             packed(U32{0}, offset + directory.size(), U32{1}) + "PK\5\6" +
             packed(U32{0}, ~U32{0}, ~U64{0}, U16{0}));
}

std::string pickled_tensor(std::string_view storage_class, std::string_view key,
                           std::int64_t storage_elements, std::int64_t offset, const Shape& shape,
                           const Shape& strides) {
  return fmt::format("ctorch._utils\n_rebuild_tensor_v2\n(({}ctorch\n{}\n{}{}{}tQ{}{}{}\x89}}tR",
                     pickled("storage"), storage_class, pickled(key), pickled("cpu"),
                     pickled(storage_elements), pickled(offset), pickled(shape), pickled(strides));
}

void write_torch(const fs::path& path, const Tree& tensors) {
  Tree members;
  std::string pickle = "\x80\2}(";
  for (const auto& [key, leaf] : tensors) {
    const auto& tensor = std::get<Tensor>(leaf);
    const std::string storage =
        tensor.storage.id != 0 ? fmt::format("shared{}", tensor.storage.id) : std::to_string(members.size());
    members.emplace("archive/data/" + storage, tensor);
    pickle += pickled(key) + pickled_tensor(tensor.dtype == DType::kF32 ? "FloatStorage" : "BFloat16Storage",
                                            storage, static_cast<std::int64_t>(tensor.elements()), 0,
                                            tensor.shape, row_major_strides(tensor.shape));
  }
  members.emplace("archive/data.pkl", bytes_of(pickle + "u."));
  write_zip(path, members);
}

}  // namespace ckptcheck
