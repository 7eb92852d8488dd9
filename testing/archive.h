#pragma once

#include "harness/formats/file.h"
#include "harness/tree/tree.h"

// Writers of formats that the product only reads.
namespace ckptcheck {

Tensor bytes_of(std::string_view text);

// Stores each leaf's bytes under its key, with every size and offset in a zip64 field.
void write_zip(const fs::path& path, const Tree& members);

// The pickled call that rebuilds a view of a storage, such as "FloatStorage".
std::string pickled_tensor(std::string_view storage_class, std::string_view key,
                           std::int64_t storage_elements, std::int64_t offset, const Shape& shape,
                           const Shape& strides);

// As torch.save writes a dict of F32 or BF16 tensors. Those with one storage id share a member.
void write_torch(const fs::path& path, const Tree& tensors);

}  // namespace ckptcheck
