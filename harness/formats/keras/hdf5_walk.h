#pragma once

#include "harness/formats/keras/parser_process.h"

// Lists an HDF5 file with the HDF5 library, in the parser's process. It says where each dataset's bytes lie,
// and follows no link.
namespace ckptcheck::hdf5 {

// A message is its kind, then the path of an object, and then what the kind's comment lists. A type is a
// name for ArrayType, and the size of an element follows its shape.
inline constexpr const char* kStrings = "strings";        // shape, each string
inline constexpr const char* kInline = "inline";          // type, shape, bytes
inline constexpr const char* kContiguous = "contiguous";  // type, shape, {offset}
inline constexpr const char* kFilled = "filled";          // type, shape, one element
// Type, shape, one element, the chunks' shape, the filters, and {offset, size, skipped filters} for each
// chunk.
inline constexpr const char* kChunked = "chunked";
inline constexpr const char* kDamaged = "damaged";  // the library's words
inline constexpr const char* kUnread = "unread";    // what the file has that we do not read
inline constexpr const char* kLimit = "limit";      // the limit that it exceeds

// An attribute's path is that of its object, this, and its name.
inline constexpr std::string_view kAttributes = "__attrs__";

inline constexpr std::int64_t kDeflate = 1, kShuffle = 2, kFletcher32 = 3;

void walk(const ParserChannel& channel);

}  // namespace ckptcheck::hdf5
