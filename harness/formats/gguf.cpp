#include "harness/formats/gguf.h"

#include <set>

#include "harness/tree/limits.h"
#include "harness/tree/recode.h"

namespace ckptcheck {
namespace {

using U32 = std::uint32_t;
using U64 = std::uint64_t;

constexpr int kDeepestArray = 8;
constexpr U64 kMostValues = 10'000'000;
constexpr U64 kLongestString = 100'000'000;

// By GGML's number; the empty ones were withdrawn.
constexpr std::array<std::string_view, 43> kTypes{
    "F32",   "F16",    "Q4_0",  "Q4_1", "",     "",        "Q5_0",   "Q5_1",    "Q8_0",  "Q8_1",   "Q2_K",
    "Q3_K",  "Q4_K",   "Q5_K",  "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S",
    "IQ2_S", "IQ4_XS", "I8",    "I16",  "I32",  "I64",     "F64",    "IQ1_M",   "BF16",  "",       "",
    "",      "TQ1_0",  "TQ2_0", "",     "",     "",        "MXFP4",  "NVFP4",   "Q1_0",  "Q2_0"};

struct Descriptor {
  std::string name;
  Tensor tensor;
  U64 offset;
};

class Header {
 public:
  explicit Header(const Region& file) : in_(file, 4, "the GGUF header") {
    auto version = in_.number<U32>();
    if ((version & 0xFFFFU) == 0) {
      order_ = std::endian::big;
      version = __builtin_bswap32(version);
    }
    if (version != 2 && version != 3)
      throw UnreadFormat(file.name, fmt::format("GGUF of version {}", version));
  }

  bool is_big_endian() const { return order_ == std::endian::big; }
  U64 position() const { return in_.position(); }

  [[noreturn]] void fail(std::string_view cause) const {
    in_.region().fail(in_.position(), fmt::format("{}; the file is corrupt", cause));
  }

  template <typename T>
  T number() {
    return in_.number<T>(order_);
  }

  std::string string() {
    const auto size = number<U64>();
    require_at_most(kLongestString, size, "bytes in a string");
    return std::string(in_.take(size));
  }

  U64 tensor_count() {
    const auto count = number<U64>();
    require_at_most(kMostKeys, count, "tensors");
    return count;
  }

  // Of the pairs, or of an array. They count from now on, before any is read.
  U64 value_count() {
    const auto count = number<U64>();
    values_ += std::min(count, UINT64_MAX - values_);
    require_at_most(kMostValues, values_, "values of metadata");
    return count;
  }

  Value value(U32 type, int depth = 0) {
    require_at_most(kDeepestArray, depth, "levels of arrays");
    switch (type) {
      case 0:
        return number<std::uint8_t>();
      case 1:
        return number<std::int8_t>();
      case 2:
        return number<std::uint16_t>();
      case 3:
        return number<std::int16_t>();
      case 4:
        return number<U32>();
      case 5:
        return number<std::int32_t>();
      case 6:
        return static_cast<double>(number<float>());
      case 7:
        return number<std::uint8_t>() != 0;
      case 8:
        return string();
      case 9:
        return array(depth);
      case 10:
        return Value::of_unsigned(number<U64>());
      case 11:
        return number<std::int64_t>();
      case 12:
        return number<double>();
      default:
        fail(fmt::format("{} is not a type of value", type));
    }
  }

  Descriptor descriptor() {
    Descriptor described{string()};
    Shape& shape = described.tensor.shape;
    const auto rank = number<U32>();
    if (rank > kHighestRank) fail(fmt::format("{} claims {} dimensions", described.name, rank));
    while (shape.size() < rank) shape.insert(shape.begin(), number<std::int64_t>());
    const auto type = number<U32>();
    const auto dtype = type < kTypes.size() ? dtype_named(kTypes.at(type)) : std::nullopt;
    if (!dtype) throw UnreadFormat(in_.region().name, fmt::format("GGUF with tensors of type {}", type));
    if (is_packed(*dtype) && is_big_endian())
      throw UnreadFormat(in_.region().name, "big-endian GGUF with quantised tensors");
    described.tensor.dtype = *dtype;
    if (!checked_byte_size(*dtype, shape))
      fail(fmt::format("{} cannot be {}", described.name, described.tensor.show()));
    described.offset = number<U64>();
    return described;
  }

 private:
  Value array(int depth) {
    const auto type = number<U32>();
    const U64 count = value_count();
    Value::List items;
    items.reserve(std::min(count, in_.left()));
    while (items.size() < count) items.push_back(value(type, depth + 1));
    return items;
  }

  void require_at_most(U64 limit, U64 count, std::string_view what) const {
    if (count > limit)
      in_.region().fail(in_.position(),
                        fmt::format("the header claims {} {}; our limit is {}", count, what, limit));
  }

  Cursor in_;
  std::endian order_ = std::endian::little;
  U64 values_ = 0;
};

}  // namespace

Checkpoint read_gguf(const Region& file) {
  Header header(file);
  const auto tensors = header.tensor_count();
  Checkpoint checkpoint{"GGUF"};
  std::int64_t alignment = 32;
  std::set<std::string> keys;
  for (auto left = header.value_count(); left > 0; --left) {
    std::string key = header.string();
    Value value = header.value(header.number<U32>());
    if (!keys.insert(key).second) header.fail(fmt::format("\"{}\" is given twice", key));
    if (key == "general.alignment") {
      alignment = value.as<std::int64_t>() != nullptr ? *value.as<std::int64_t>() : 0;
      if (alignment <= 0 || alignment > UINT32_MAX)
        header.fail(fmt::format("{} is not an alignment", shortened(value.show(), 40)));
    }
    checkpoint.metadata.push_back({std::move(key), std::move(value)});
  }
  std::vector<Descriptor> descriptors;
  while (descriptors.size() < tensors) descriptors.push_back(header.descriptor());
  std::stable_sort(descriptors.begin(), descriptors.end(),
                   [](const Descriptor& a, const Descriptor& b) { return a.offset < b.offset; });
  const U64 data = (header.position() + alignment - 1) / alignment * alignment;
  U64 covered = 0;
  for (auto& [name, tensor, offset] : descriptors) {
    const U64 size = tensor.byte_size();
    if (offset % alignment != 0 || (offset < covered && size > 0))
      header.fail(fmt::format("{} cannot start at data byte {}", name, offset));
    tensor.read = file.part(data + std::min(offset, file.size), size, name).read;
    covered = std::max(covered, offset + size);
    if (header.is_big_endian()) tensor.read = byte_swapped(tensor.read, tensor.dtype);
    if (!checkpoint.tree.emplace(name, std::move(tensor)).second)
      header.fail(fmt::format("two tensors are named \"{}\"", name));
  }
  if (file.size >= data + covered + alignment)
    add_distinct(checkpoint.tree, "__rest__",
                 file.part(data + covered, file.size - data - covered, "").opaque());
  return checkpoint;
}

}  // namespace ckptcheck
