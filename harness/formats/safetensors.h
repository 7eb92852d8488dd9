#pragma once

#include "harness/formats/checkpoint.h"

namespace ckptcheck {

bool looks_like_safetensors(std::string_view first_bytes);

// Reads and validates the header; tensor bytes stay in the file.
Checkpoint read_safetensors_file(const Region& file);
Tree read_safetensors(const fs::path& path);

// Every leaf must be a tensor. The same tree always gives the same bytes.
void write_safetensors(const Tree& tensors, const ByteSink& sink);
void write_safetensors(const Tree& tensors, const fs::path& path);

}  // namespace ckptcheck
