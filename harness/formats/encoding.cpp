#include "harness/formats/encoding.h"

#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>
#include <utf8/unchecked.h>

#include <algorithm>
#include <iterator>

namespace ckptcheck {

Decoded decode_text(std::string bytes) {
  // The library looks for a mark only in four bytes or more, and reads one code unit ahead. So it is also
  // given the string's terminator, and has reached the end once it has taken that.
  const std::size_t size = bytes.size();
  bytes.resize(std::max<std::size_t>(size, 3));
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): c_str() is never null
  rapidjson::MemoryStream raw(bytes.c_str(), bytes.size() + 1);
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> input(raw);
  if (!input.HasBOM() || input.GetType() == rapidjson::kUTF8) {
    bytes.resize(size);
    return {std::move(bytes.erase(0, input.HasBOM() ? raw.Tell() - 1 : 0))};
  }
  const std::size_t unit = input.GetType() < rapidjson::kUTF32LE || size < 4 ? 2 : 4;
  Decoded decoded{.encoding = unit == 2 ? "UTF-16" : "UTF-32"};
  while (raw.Tell() <= size) {
    const std::size_t at = raw.Tell() - unit;
    unsigned point = 0;
    if (!rapidjson::AutoUTF<unsigned>::Decode(input, &point)) {
      decoded.invalid_at = at;
      return decoded;
    }
    utf8::unchecked::append(point, std::back_inserter(decoded.text));
  }
  if (size % unit != 0) decoded.invalid_at = size - size % unit;
  return decoded;
}

}  // namespace ckptcheck
