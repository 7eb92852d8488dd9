#include "testing/archive.h"

#include <fmt/core.h>
#include <zlib.h>

#include <cstring>

#include "harness/tree/layout.h"

namespace ckptcheck {
namespace {

using U16 = std::uint16_t;
using U32 = std::uint32_t;
using U64 = std::uint64_t;

uLong crc_of(std::span<const std::byte> bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string pickled_number(std::int64_t number) { return "\x8a\x08" + packed(number); }

std::string pickled_shape(const Shape& shape) {
  std::string tuple = "(";
  for (const std::int64_t size : shape) tuple += pickled_number(size);
  return tuple + "t";
}

}  // namespace

Tensor bytes_of(std::string_view text) {
  return Tensor::from_bytes(DType::kU8, {std::ssize(text)}, std::as_bytes(std::span(text)));
}

std::string pickled(std::string_view text) {
  return "X" + packed(static_cast<U32>(text.size())).append(text);
}

std::string npy_header(std::string_view code, const Shape& shape, bool fortran) {
  std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': (", code, fortran ? "True" : "False");
  for (const std::int64_t size : shape) header += fmt::format("{}, ", size);
  header += "), }\n";
  return "\x93NUMPY" + packed(U16{1}, static_cast<U16>(header.size())) + header;
}

ZipMember deflated(std::string name, std::string_view text, std::uint64_t times) {
  z_stream stream{};
  deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, -MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
  std::string input(text);
  std::string once(deflateBound(&stream, input.size()) + 64, '\0');
  stream.next_in = reinterpret_cast<Bytef*>(input.data());
  stream.avail_in = input.size();
  stream.next_out = reinterpret_cast<Bytef*>(once.data());
  stream.avail_out = once.size();
  deflate(&stream, Z_FULL_FLUSH);  // ends on a byte, so that the result can be repeated
  once.resize(stream.total_out);
  deflateEnd(&stream);
  std::string all;
  for (U64 i = 0; i < times; ++i) all += once;
  constexpr U16 kEmptyLastBlock = 3;
  return {std::move(name), bytes_of(all + packed(kEmptyLastBlock)), text.size() * times};
}

void write_zip(const fs::path& path, const Tree& members) {
  std::vector<ZipMember> stored;
  for (const auto& [name, leaf] : members) stored.push_back({name, std::get<Tensor>(leaf)});
  write_zip_members(path, stored);
}

void write_zip_members(const fs::path& path, const std::vector<ZipMember>& members) {
  File file = File::create(path);
  std::string directory;
  U64 offset = 0;
  for (const auto& [name, tensor, inflated_size] : members) {
    const auto name_size = static_cast<U16>(name.size());
    const auto padding = static_cast<U16>(64 - (offset + 30 + name_size) % 64);
    const std::string header =
        "PK\3\4" + std::string(22, '\0') + packed(name_size, padding) + name + std::string(padding, '\0');
    file.write_at(offset, std::as_bytes(std::span(header)));
    U64 end = offset + header.size();
    uLong crc = 0;
    tensor.stream([&](std::span<const std::byte> bytes) {
      static const std::vector<std::byte> kZeros(kChunkBytes);
      static const uLong kCrcOfZeros = crc_of(kZeros);
      const bool is_hole =
          bytes.size() == kZeros.size() && std::memcmp(bytes.data(), kZeros.data(), bytes.size()) == 0;
      crc = crc32_combine(crc, is_hole ? kCrcOfZeros : crc_of(bytes), std::ssize(bytes));
      if (!is_hole) file.write_at(end, bytes);
      end += bytes.size();
    });
    directory +=
        "PK\1\2" + std::string(6, '\0') +
        packed(static_cast<U16>(inflated_size ? Z_DEFLATED : 0), U32{0},
               static_cast<U32>(inflated_size ? 0 : crc), ~U64{0}, name_size, U16{28}, U16{0}, U64{0},
               ~U32{0}) +
        name +
        packed(U16{1}, U16{24}, inflated_size.value_or(tensor.byte_size()), tensor.byte_size(), offset);
    offset = end;
  }
  const U64 count = members.size();
  directory += "PK\6\6" + packed(U64{44}, U32{0}, U64{0}, count, count, U64{directory.size()}, offset) +
               "PK\6\7" + packed(U32{0}, offset + directory.size(), U32{1}) + "PK\5\6" +
               packed(U32{0}, ~U32{0}, ~U64{0}, U16{0});
  file.write_at(offset, std::as_bytes(std::span(directory)));
}

std::string pickled_tensor(std::string_view storage_class, std::string_view key,
                           std::int64_t storage_elements, std::int64_t offset, const Shape& shape,
                           const Shape& strides) {
  return fmt::format("ctorch._utils\n_rebuild_tensor_v2\n(({}ctorch\n{}\n{}{}{}tQ{}{}{}\x89}}tR",
                     pickled("storage"), storage_class, pickled(key), pickled("cpu"),
                     pickled_number(storage_elements), pickled_number(offset), pickled_shape(shape),
                     pickled_shape(strides));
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
