#include "harness/formats/msgpack.h"

#include "harness/formats/array_type.h"
#include "harness/tree/assemble.h"
#include "harness/tree/layout.h"
#include "harness/tree/limits.h"

extern "C" {
#include <mpack.h>
}
#undef bool  // the library defines it for C89

namespace ckptcheck {
namespace {

constexpr int kArrayExtension = 1, kComplexExtension = 2, kScalarExtension = 3;
constexpr int kDeepest = 200;
constexpr std::uint64_t kLongestString = std::uint64_t{128} << 20U;
constexpr std::string_view kChunkedMark = "__msgpack_chunked_array__";

using Token = mpack_token_t;

// Takes a scalar, or the head of anything longer, off the front. The library never sees a payload, so an
// array's bytes stay in the file.
int take_token(std::string_view& bytes, Token& token) {
  if (bytes.empty()) return MPACK_EOF;
  mpack_tokbuf_t state;
  mpack_tokbuf_init(&state);
  const char* next = bytes.data();
  std::size_t left = bytes.size();
  const int result = mpack_read(&state, &next, &left, &token);
  bytes = {next, left};
  return result;
}

class Reader {
 public:
  explicit Reader(const Region& file) : file_(file), cursor_(file, 0, "a msgpack value") {}

  Checkpoint read() && {
    Checkpoint result;
    // The first pass builds nothing, so a file beyond the limits costs little memory.
    Reader(file_).measure(0).require_within_limits();
    read_value(result.tree, "", token());
    result.format = has_arrays_ ? "Flax msgpack" : "msgpack";
    if (cursor_.left() == 0) return result;
    if (has_arrays_)
      fail(fmt::format("{} bytes follow the end of the data, which Flax refuses", cursor_.left()));
    return {std::string(kBytesFormat), {{"", file_.opaque()}}};
  }

 private:
  [[noreturn]] void fail(std::string_view cause) const {
    file_.fail(cursor_.position(), fmt::format("{}; the file is corrupt", cause));
  }

  Token token() {
    Token result = mpack_pack_nil();
    for (std::string head;;) {
      std::string_view bytes = head += cursor_.take(1);
      const int status = take_token(bytes, result);
      if (status == MPACK_OK) return result;
      if (status != MPACK_EOF) fail("no msgpack value starts so");
    }
  }

  Token expect(mpack_token_type_t type, std::string_view what) {
    const Token result = token();
    if (result.type != type) fail(fmt::format("expected {}", what));
    return result;
  }

  TreeSize measure(int depth) {
    if (depth > kDeepest)
      throw LimitError("its values are nested more than {} deep, which is our limit", kDeepest);
    const Token head = token();
    const bool is_map = head.type == MPACK_TOKEN_MAP;
    if (head.type >= MPACK_TOKEN_BIN) cursor_.skip(head.length);
    if ((!is_map && head.type != MPACK_TOKEN_ARRAY) || head.length == 0) return {1, 0};
    TreeSize size;
    for (std::uint32_t i = 0; i < head.length; ++i) {
      const std::uint64_t start = cursor_.position();
      if (is_map) measure(depth + 1);
      const std::uint64_t name_size = cursor_.position() - start + 1;
      size.add(measure(depth + 1), name_size);
      size.require_within_limits();
    }
    return size;
  }

  std::string text(const Token& head) {
    if (head.length > kLongestString)
      throw LimitError("a string has {}; our limit is {}", show_bytes(head.length),
                       show_bytes(kLongestString));
    return std::string(cursor_.take(head.length));
  }

  Region payload(std::uint64_t size) {
    Region part = file_.part(cursor_.position(), size, "a msgpack value");
    cursor_.skip(size);
    return part;
  }

  Value scalar(const Token& head) {
    switch (head.type) {
      case MPACK_TOKEN_NIL:
        return {};
      case MPACK_TOKEN_BOOLEAN:
        return mpack_unpack_boolean(head) != 0;
      case MPACK_TOKEN_UINT:
        return Value::of_unsigned(mpack_unpack_uint(head));
      case MPACK_TOKEN_SINT:
        return static_cast<std::int64_t>(mpack_unpack_sint(head));
      case MPACK_TOKEN_FLOAT:
        return mpack_unpack_float_fast(head);
      case MPACK_TOKEN_STR:
      case MPACK_TOKEN_BIN:
        return text(head);
      default:
        fail("expected a string or a number as a key");
    }
  }

  void read_value(Tree& tree, const std::string& key, const Token& head) {
    if (head.type == MPACK_TOKEN_MAP) return read_map(tree, key, head.length);
    if (head.type == MPACK_TOKEN_EXT) return read_extension(tree, key, head);
    if (head.type == MPACK_TOKEN_BIN) return add_distinct(tree, key, payload(head.length).opaque());
    if (head.type != MPACK_TOKEN_ARRAY) return add_distinct(tree, key, scalar(head));
    if (head.length == 0) add_distinct(tree, key, Value(Value::List{}));
    for (std::uint32_t i = 0; i < head.length; ++i)
      read_value(tree, join_key(key, std::to_string(i)), token());
  }

  void read_map(Tree& tree, const std::string& key, std::uint32_t count) {
    if (count == 0) add_distinct(tree, key, Value(Value::Table{}));
    Tree parts;
    bool is_chunked = false;
    for (std::uint32_t i = 0; i < count; ++i) {
      const Value own = scalar(token());
      const std::string name = own.as<std::string>() != nullptr ? *own.as<std::string>() : own.show();
      is_chunked = is_chunked || (i == 0 && name == kChunkedMark);
      read_value(is_chunked ? parts : tree, is_chunked ? name : join_key(key, name), token());
    }
    if (is_chunked) join_chunks(tree, key, parts);
  }

  // Flax cuts an array above 1 GiB into flat pieces.
  void join_chunks(Tree& tree, const std::string& key, const Tree& parts) const {
    Shape shape;
    for (auto at = parts.end(); (at = parts.find(fmt::format("shape/{}", shape.size()))) != parts.end();) {
      const auto* size = std::get_if<Value>(&at->second);
      shape.push_back(size != nullptr && size->as<std::int64_t>() != nullptr ? *size->as<std::int64_t>()
                                                                             : -1);
    }
    std::vector<Chunk> chunks;
    std::int64_t elements = 0;
    while (const Tensor* chunk = find_tensor(parts, fmt::format("chunks/{}", chunks.size()))) {
      const auto count = static_cast<std::int64_t>(chunk->elements());
      chunks.push_back({{elements}, reshaped(*chunk, {count})});
      elements += count;
    }
    const DType dtype = chunks.empty() ? DType::kU8 : chunks[0].tensor.dtype;
    ArrayType type{dtype};
    if (const auto name = parts.find("chunks/0/__dtype__"); name != parts.end()) {
      const auto* value = std::get_if<Value>(&name->second);
      if (value != nullptr && value->as<std::string>() != nullptr) type.foreign = *value->as<std::string>();
      if (!chunks.empty() && find_tensor(parts, "chunks/0")->shape.size() == 2)
        shape.push_back(find_tensor(parts, "chunks/0")->shape[1]);
    }
    const auto is_alike = [&](const Chunk& chunk) { return chunk.tensor.dtype == dtype; };
    if (chunks.empty() || !std::ranges::all_of(chunks, is_alike) || !checked_byte_size(dtype, shape) ||
        std::cmp_not_equal(Tensor{dtype, shape}.elements(), elements))
      fail(fmt::format("the chunks of \"{}\" do not make up an array of shape {}", key, show_shape(shape)));
    add_array(tree, key, type, reshaped(assembled(dtype, {elements}, std::move(chunks)), shape));
  }

  void read_extension(Tree& tree, const std::string& key, const Token& head) {
    const std::uint64_t end = cursor_.position() + head.length;
    const int code = head.data.ext_type;
    if (code == kArrayExtension || code == kScalarExtension) {
      read_array(tree, key, code == kScalarExtension);
    } else if (code == kComplexExtension) {
      expect(MPACK_TOKEN_ARRAY, "a complex number");
      std::array<double, 2> parts{};
      for (double& part : parts) part = mpack_unpack_float_fast(expect(MPACK_TOKEN_FLOAT, "a float"));
      add_distinct(tree, key, Tensor::from_bytes(DType::kC128, {}, std::as_bytes(std::span(parts))));
    } else {
      add_distinct(tree, key, payload(head.length).opaque());
      add_distinct(tree, join_key(key, "__extension__"), Value(code));
    }
    if (cursor_.position() != end) fail(fmt::format("\"{}\" does not end where its header says", key));
  }

  void read_array(Tree& tree, const std::string& key, bool is_scalar) {
    if (expect(MPACK_TOKEN_ARRAY, "an array's shape, type and bytes").length != 3)
      fail("expected an array's shape, type and bytes");
    const std::uint32_t rank = expect(MPACK_TOKEN_ARRAY, "an array's shape").length;
    if (rank >= kHighestRank)
      throw LimitError("an array has {} dimensions; our limit is {}", rank, kHighestRank - 1);
    Shape shape(rank);
    for (std::int64_t& size : shape)
      size = static_cast<std::int64_t>(mpack_unpack_uint(expect(MPACK_TOKEN_UINT, "an array's size")));
    const ArrayType type = ArrayType::named(text(expect(MPACK_TOKEN_STR, "an array's type")));
    const Region bytes = payload(expect(MPACK_TOKEN_BIN, "an array's bytes").length);
    const std::uint64_t count = checked_byte_size(DType::kU8, shape).value_or(0);
    if (!type.foreign.empty() && count > 0 && bytes.size > count)
      shape.push_back(static_cast<std::int64_t>(bytes.size / count));
    if (checked_byte_size(type.dtype, shape) != bytes.size)
      fail(fmt::format("\"{}\" has {} bytes, which do not make {}{}", key, bytes.size, name_of(type.dtype),
                       show_shape(shape)));
    has_arrays_ = true;
    Tensor array{type.dtype, std::move(shape), type.little_endian(bytes.read)};
    if (is_scalar && type.foreign.empty()) return add_distinct(tree, key, as_scalar(std::move(array)));
    add_array(tree, key, type, std::move(array));
  }

  const Region& file_;
  Cursor cursor_;
  bool has_arrays_ = false;
};

}  // namespace

bool looks_like_flax(std::string_view start) {
  const bool is_a_map = looks_like_msgpack(start);
  for (Token token = mpack_pack_nil(); take_token(start, token) == MPACK_OK;) {
    if (token.type == MPACK_TOKEN_EXT) {
      return (token.data.ext_type == kArrayExtension || token.data.ext_type == kScalarExtension) &&
             start.size() > 1 && start[0] == '\x93' &&
             static_cast<unsigned char>(start[1]) >> 4U == 9;  // a short list, for the shape
    }
    if (!is_a_map) break;
    if (token.type >= MPACK_TOKEN_BIN) start.remove_prefix(std::min<std::size_t>(token.length, start.size()));
  }
  return false;
}

bool looks_like_msgpack(std::string_view start) {
  Token map = mpack_pack_nil(), key = map;
  return take_token(start, map) == MPACK_OK && map.type == MPACK_TOKEN_MAP && map.length > 0 &&
         take_token(start, key) == MPACK_OK && key.type == MPACK_TOKEN_STR && key.length > 0 &&
         key.length < start.size() && is_utf8(start.substr(0, key.length));
}

Checkpoint read_msgpack(const Region& file) { return Reader(file).read(); }

}  // namespace ckptcheck
