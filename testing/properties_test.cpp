// Properties that hold for any tensors. The seed is fixed; RC_PARAMS="seed=7 max_success=10000" tries others.

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <numeric>

#include "harness/compare/diff.h"
#include "harness/formats/json.h"
#include "harness/formats/open.h"
#include "harness/formats/safetensors.h"
#include "harness/transform/program.h"
#include "harness/tree/layout.h"
#include "testing/archive.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

void expect_always(const std::function<void()>& property) {
  setenv("RC_PARAMS", "seed=1 max_success=200", 0);
  EXPECT_TRUE(rc::check(property));
}

// Both ends are included, and it shrinks towards the first.
std::int64_t between(std::int64_t least, std::int64_t most) {
  return *rc::gen::resize(100, rc::gen::inRange(least, most + 1));
}

template <typename T>
T one_of(const std::vector<T>& choices) {
  return choices[between(0, std::ssize(choices) - 1)];
}

Shape any_shape(std::int64_t least_rank, std::int64_t least_size) {
  Shape shape(between(least_rank, 4));
  for (std::int64_t& size : shape) size = between(least_size, 4);
  return shape;
}

// Any bits, so NaN with its payloads and subnormals are among them. Zeros, whose sign is easily lost, often
// are.
Tensor any_tensor(DType dtype, Shape shape) {
  if (is_packed(dtype)) shape.push_back(static_cast<std::int64_t>(block_of(dtype)));
  std::vector<std::byte> bytes(Tensor{dtype, shape}.byte_size());
  if (const std::int64_t seed = between(-1'000'000, 5'000'000); seed >= 0) {
    rc::Random random(static_cast<std::uint64_t>(seed));
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random.next());
  }
  return Tensor::from_bytes(dtype, shape, bytes);
}

const std::map<DType, std::string> kNumpyCodes{
    {DType::kBool, "|b1"}, {DType::kU8, "|u1"},  {DType::kI16, "<i2"}, {DType::kI64, "<i8"},
    {DType::kF16, "<f2"},  {DType::kF32, "<f4"}, {DType::kF64, "<f8"}, {DType::kC64, "<c8"}};

std::string text_of(const Tensor& tensor) {
  const std::vector<std::byte> bytes = tensor.bytes();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

void write_npz(const fs::path& path, const Tree& tensors) {
  std::vector<ZipMember> members;
  for (const auto& [key, leaf] : tensors) {
    Tensor tensor = std::get<Tensor>(leaf);
    const bool fortran = between(0, 1) == 1;
    std::string file = npy_header(kNumpyCodes.at(tensor.dtype), tensor.shape, fortran);
    for (std::size_t dim = 0; fortran && dim < tensor.shape.size() / 2; ++dim)
      tensor = transposed(tensor, dim, tensor.shape.size() - 1 - dim);
    file += text_of(tensor);
    members.push_back(deflated(key + ".npy", file));
  }
  write_zip_members(path, members);
}

struct Writer {
  void (*write)(const fs::path&, const Tree&);
  std::vector<DType> dtypes;
};

Writer any_writer() {
  std::vector<Writer> writers{{[](const fs::path& path, const Tree& tree) { write_safetensors(tree, path); }},
                              {write_torch, {DType::kF32, DType::kBF16}},
                              {write_npz}};
  for (const std::string& name : dtype_names()) writers[0].dtypes.push_back(*dtype_named(name));
  for (const auto& [dtype, code] : kNumpyCodes) writers[2].dtypes.push_back(dtype);
  return one_of(writers);
}

Tree any_tensors(const Writer& writer, std::int64_t least_size) {
  Tree tree;
  for (std::int64_t left = between(1, 5); left > 0; --left) {
    std::string key = "k";
    for (std::int64_t parts = between(0, 6); parts > 0; --parts)
      key += one_of<std::string>({"w", "0", ".", "/", " ", "\"", "\\", "\n", "é", "😀", "step", "~2"});
    const DType dtype = one_of(writer.dtypes);
    tree[key] = any_tensor(dtype, any_shape(0, least_size));
  }
  return tree;
}

bool is_same(const Tensor& a, const Tensor& b) { return a.show() == b.show() && a.bytes() == b.bytes(); }

TEST(Property, WhatIsWrittenIsReadBackWithTheSameBits) {
  const Scratch scratch;
  expect_always([&] {
    const Writer writer = any_writer();
    const Tree written = any_tensors(writer, 0);
    writer.write(scratch / "a", written);
    const Tree read = open_tree(scratch / "a");
    RC_ASSERT(keys_of(read) == keys_of(written));
    for (const auto& [key, leaf] : written)
      RC_ASSERT(is_same(*find_tensor(read, key), std::get<Tensor>(leaf)));
  });
}

Tensor with_flipped_bit(const Tensor& tensor, std::int64_t bit) {
  std::vector<std::byte> bytes = tensor.bytes();
  bytes[bit / 8] ^= std::byte{1} << (bit % 8);
  return Tensor::from_bytes(tensor.dtype, tensor.shape, bytes);
}

TEST(Property, DiffFindsAnySingleFlippedBit) {
  const Scratch scratch;
  expect_always([&] {
    const Writer writer = any_writer();
    Tree tree = any_tensors(writer, 1);
    const std::string key = one_of(keys_of(tree));
    auto& tensor = std::get<Tensor>(tree[key]);
    // Longer than one scan, and than one read.
    if (between(0, 9) == 9 && !is_packed(tensor.dtype))
      tensor = any_tensor(tensor.dtype, {between(1, 70'000)});
    writer.write(scratch / "a", tree);
    writer.write(scratch / "b", tree);
    RC_ASSERT(diff_checkpoints(scratch / "a", scratch / "b", {}).differences.empty());

    const std::int64_t bit = between(0, 8 * static_cast<std::int64_t>(tensor.byte_size()) - 1);
    tensor = with_flipped_bit(tensor, bit);
    writer.write(scratch / "b", tree);
    const Differences found = diff_checkpoints(scratch / "a", scratch / "b", {}).differences;
    RC_ASSERT(found.size() == 1U);
    RC_ASSERT(found[0].key == key);
    RC_ASSERT(found[0].tally->first / block_of(tensor.dtype) == bit / 8 / size_of(tensor.dtype));
  });
}

TEST(Property, AFlippedBitIsPlacedRightlyInALargeTransposedTensor) {
  constexpr std::int64_t kRows = 520, kColumns = 2100;
  std::vector<std::int64_t> numbers(kRows * kColumns);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Tensor view = transposed(Tensor::from_integers({1, kColumns, kRows}, numbers), 1, 2);
  const Tensor plain = view.in_memory();
  for (const std::int64_t element :
       {std::int64_t{0}, kColumns - 1, 300 * kColumns + 1024, kRows * kColumns - 1}) {
    const Differences found = compare({{"w", view}}, {{"w", with_flipped_bit(plain, 64 * element)}});
    ASSERT_EQ(found.size(), 1);
    EXPECT_EQ(found[0].tally->misfits, 1);
    EXPECT_EQ(found[0].tally->first, element);
  }
}

// An operation that fits some tensors, and the one that a user would write to undo it.
struct Pair {
  Tensors tensors;
  std::string forward, backward;
};

Pair any_pair() {
  const DType dtype = one_of<DType>({DType::kU8, DType::kBF16, DType::kF32, DType::kI64, DType::kC128});
  Shape shape = any_shape(1, 1);
  const std::int64_t rank = std::ssize(shape);
  const std::int64_t dim = between(-rank, rank - 1);
  const std::size_t axis = (dim + rank) % rank;
  const std::int64_t groups = between(1, 3);
  Shape sizes(between(2, 4));
  for (std::int64_t& size : sizes) size = groups * between(1, 3);
  const auto pair = [&](std::string_view there, std::string_view back, const std::string& arguments,
                        const Tensors& in) {
    const auto text = [&](std::string_view name) {
      return fmt::format(R"({{"op": "{}", {}}})", name, arguments);
    };
    return Pair{in, text(there), text(back)};
  };
  const auto parts = [&](bool equal) {
    Tensors tensors;
    for (const std::int64_t size : sizes) {
      if (!equal) shape[axis] = size;
      tensors.push_back(any_tensor(dtype, shape));
    }
    return tensors;
  };
  const std::string along = fmt::format(R"("dim": {}, "sizes": {})", dim, show_shape(sizes));
  switch (between(0, 5)) {
    case 0:
      return pair("transpose", "transpose", fmt::format(R"("dims": [{}, {}])", dim, between(0, rank - 1)),
                  {any_tensor(dtype, shape)});
    case 1:
      return pair("concatenate", "split", along, parts(false));
    case 2:
      return pair("stack", "unstack", fmt::format(R"("dim": {})", dim), parts(true));
    case 3:
      return pair("interleave", "deinterleave", fmt::format(R"({}, "groups": {})", along, groups),
                  parts(false));
    case 4:
      shape[0] *= 2 * groups;
      return pair("rope_permute", "rope_unpermute", fmt::format(R"("heads": {})", groups),
                  {any_tensor(dtype, shape)});
    default:
      return {{any_tensor(DType::kBF16, shape)},
              R"({"op": "cast", "from": "BF16", "to": "F32"})",
              R"({"op": "cast", "to": "BF16"})"};
  }
}

Transform transform_of(const std::string& operation, std::size_t sources, std::size_t targets) {
  const auto names = [](std::size_t count) { return to_json(Value::List(count, "w")); };
  const Value table = parse_json(fmt::format(R"({{"source": {}, "target": {}, "operations": [{}]}})",
                                             names(sources), names(targets), operation),
                                 {"rules", 1});
  return read_transform(Node(table, "rules"));
}

TEST(Property, ATransformFollowedByItsInverseIsTheIdentity) {
  expect_always([] {
    const Pair pair = any_pair();
    RC_LOG() << pair.forward;
    Grid source;
    for (const Tensor& tensor : pair.tensors) source.push_back({tensor});
    const Transform there = transform_of(pair.forward, source.size(), 1);
    const Transform back = transform_of(pair.backward, 1, source.size());
    const Grid converted = Program(there).run(source);
    const Grid returned = Program(back).run(converted);
    RC_ASSERT(returned.size() == source.size());
    for (std::size_t i = 0; i < source.size(); ++i) RC_ASSERT(is_same(returned[i][0], source[i][0]));
    // So do the inverses that classify runs by itself.
    RC_ASSERT(Program(there).why_no_round_trip(source).value_or("") == "");
    RC_ASSERT(Program(back).why_no_round_trip(converted).value_or("") == "");
  });
}

}  // namespace
}  // namespace ckptcheck
