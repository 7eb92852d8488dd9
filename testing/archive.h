#pragma once

#include "harness/formats/file.h"
#include "harness/tree/tree.h"

// Writers of formats that the product only reads.
namespace ckptcheck {

Tensor bytes_of(std::string_view text);

// Stores each leaf's bytes under its key, with every size and offset in a zip64 field. Long runs of zeros
// are holes in the file.
void write_zip(const fs::path& path, const Tree& members);

// A member as the archive keeps it.
struct ZipMember {
  std::string name;
  Tensor stored;
  std::optional<std::uint64_t> inflated_size;  // set if `stored` is deflated; the CRC is then left at zero
};

void write_zip_members(const fs::path& path, const std::vector<ZipMember>& members);

// The bytes of a text that is repeated, deflated as in a zip archive.
ZipMember deflated(std::string name, std::string_view text, std::uint64_t times = 1);

// What precedes the elements in an npy file. `code` is their type, such as "<f4".
std::string npy_header(std::string_view code, const Shape& shape, bool fortran = false);

// The bytes of numbers, the lowest first.
template <typename... Numbers>
std::string packed(Numbers... numbers) {
  return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
}

std::string pickled(std::string_view text);

// The pickled call that rebuilds a view of a storage, such as "FloatStorage".
std::string pickled_tensor(std::string_view storage_class, std::string_view key,
                           std::int64_t storage_elements, std::int64_t offset, const Shape& shape,
                           const Shape& strides);

// As torch.save writes a dict of F32 or BF16 tensors. Those with one storage id share a member.
void write_torch(const fs::path& path, const Tree& tensors);

}  // namespace ckptcheck
