#include "harness/compare/diff.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "harness/formats/open.h"
#include "harness/formats/safetensors.h"
#include "harness/tree/layout.h"
#include "harness/tree/recode.h"
#include "testing/archive.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Tensor noise(const Shape& shape, unsigned seed, DType dtype = DType::kF32) {
  std::mt19937 random(seed);
  std::vector<float> values(Tensor{dtype, shape}.elements());
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return cast(Tensor::from_floats(shape, values), dtype).in_memory();
}

Tensor shared(Tensor tensor) {
  tensor.storage.id = 1;
  return tensor;
}

fs::path sample(const char* path) { return source_path("fixtures/checkpoints") / path; }

class Diffs : public testing::Test {
 protected:
  Diff of(const Tree& a, const Tree& b, const DiffOptions& options = {}) const {
    write_torch(scratch / "a", a);
    write_torch(scratch / "b", b);
    return diff_checkpoints(scratch / "a", scratch / "b", options);
  }

  Words causes(const Tree& a, const Tree& b) const {
    Words texts;
    for (const Explanation& each : of(a, b).explanations) texts.push_back(each.text);
    return texts;
  }

  static Words keys(const Diff& diff) {
    Words differing;
    for (const Difference& each : diff.differences) differing.push_back(each.key);
    return differing;
  }

  Scratch scratch;
  Tensor x = noise({20, 20}, 1), y = noise({20, 20}, 2), wide = noise({3, 5}, 3);
};

TEST(Tally, AgreesWithAPlainLoopOnRandomBitsOfEveryType) {
  std::mt19937 random(3);
  for (const std::string& name : dtype_names()) {
    const DType dtype = *dtype_named(name);
    if (is_packed(dtype) || parts_of(dtype) > 1) continue;
    std::array<std::vector<std::byte>, 2> bytes;
    while (bytes[0].size() < 5000 * size_of(dtype)) {
      bytes[0].push_back(static_cast<std::byte>(random()));
      bytes[1].push_back(random() % 4 == 0 && bytes[0].size() > 3000 * size_of(dtype)
                             ? bytes[0].back() ^ std::byte{9}
                             : bytes[0].back());
    }
    const Tensor a = Tensor::from_bytes(dtype, {5000}, bytes[0]);
    const Tensor b = Tensor::from_bytes(dtype, {5000}, bytes[1]);
    Tally plain;
    for (std::size_t at = 0; at < bytes[0].size(); at += size_of(dtype)) {
      if (std::equal(&bytes[0][at], &bytes[0][at] + size_of(dtype), &bytes[1][at])) continue;
      const double p = decode(dtype, &bytes[0][at]);
      const double q = decode(dtype, &bytes[1][at]);
      const bool finite = std::isfinite(p) && std::isfinite(q);
      plain.add({1, finite ? 0U : 1U, at / size_of(dtype), finite ? std::abs(p - q) : 0,
                 finite && p != q ? std::abs((p - q) / q) : 0});
    }
    const Tally found = compare({{"t", a}}, {{"t", b}}).at(0).tally.value();
    EXPECT_EQ(std::tuple(found.misfits, found.non_finite, found.first),
              std::tuple(plain.misfits, plain.non_finite, plain.first))
        << name;
    EXPECT_FLOAT_EQ(found.absolute / plain.absolute, 1) << name;
    EXPECT_TRUE(found.relative == plain.relative || std::abs(found.relative / plain.relative - 1) < 1e-6)
        << name;
  }
}

TEST(Tally, CountsStepsAcrossZeroAndElementsOfComplexNumbers) {
  const auto tally = [](DType dtype, const std::vector<float>& a, const std::vector<float>& b) {
    const auto tree = [&](const std::vector<float>& values) {
      const Tensor floats = Tensor::from_floats({std::ssize(values)}, values);
      return Tree{{"t", dtype == DType::kC64 ? Tensor{dtype, {std::ssize(values) / 2}, floats.read}
                                             : cast(floats, dtype)}};
    };
    return compare(tree(a), tree(b)).at(0).tally.value();
  };
  EXPECT_EQ(tally(DType::kF32, {1, 0x1p-148F}, {1, -0x1p-149F}).ulp, 3);
  EXPECT_EQ(tally(DType::kBF16, {1}, {2}).ulp, 128);
  EXPECT_EQ(tally(DType::kI64, {-3}, {4}).ulp, 7);
  const Tally complex = tally(DType::kC64, {1, 1, 2, 2}, {1, 1, 3, 4});
  EXPECT_EQ(std::pair(complex.misfits, complex.first), std::pair(1UL, 1UL));
}

TEST(Tally, OneFlippedBitShowsInAnyPackedTypeAndBeyondTwoToThe53) {
  for (const auto& [key, leaf] : open_tree(sample("more_gguf_types/ckpt.gguf"))) {
    const auto& tensor = std::get<Tensor>(leaf);
    for (std::size_t at = 0; at < tensor.byte_size(); at += 5) {
      std::vector<std::byte> bytes = tensor.bytes();
      bytes[at] ^= std::byte{8};
      ASSERT_EQ(compare({{key, Tensor::from_bytes(tensor.dtype, tensor.shape, bytes)}}, {{key, leaf}}).size(),
                1)
          << key << at;
    }
  }
  const auto large = [](std::int64_t value) {
    return Tree{{"s", Value(value)}, {"t", Tensor::from_integers({}, {&value, 1})}};
  };
  EXPECT_EQ(compare(large(INT64_MAX), large(INT64_MAX - 1), {.rtol = 1}).size(), 2);
}

TEST_F(Diffs, TheFirstIndexAndTheCountHoldAcrossThreads) {
  std::vector<float> values(3'000'000);
  values[2'900'001] = values[600'002] = 2;
  const Diff diff = of({{"w", Tensor::zeros(DType::kF32, {3000, 1000})}},
                       {{"w", Tensor::from_floats({3000, 1000}, values)}});
  EXPECT_EQ(diff.differences.at(0).detail,
            "differs in 2 of 3000000 values, by up to 2; [600, 2] is 2 instead of 0");
}

TEST_F(Diffs, StructureComesFirstThenNanThenTheLargestError) {
  const auto one = [](float value) { return Tensor::from_floats({1}, {&value, 1}); };
  EXPECT_THAT(keys(of({{"a", one(1)}, {"b", one(1)}, {"c", one(1)}, {"d", x}},
                      {{"a", one(2)}, {"b", one(9)}, {"c", one(NAN)}})),
              ElementsAre("d", "c", "b", "a"));
}

TEST_F(Diffs, ExplainsAPrefixOnEitherSideAndInsideAKey) {
  const Tree plain{{"model/a.0.w", x}, {"model/a.1.w", y}};
  EXPECT_THAT(causes(plain, {{"model/_orig_mod.a.0.w", x}, {"model/_orig_mod.a.1.w", y}}),
              ElementsAre("same values under the prefix `_orig_mod.` in B"));
  EXPECT_THAT(causes({{"model/a.0._wrapped.w", x}, {"model/a.1._wrapped.w", y}}, plain),
              ElementsAre("same values under the prefix `_wrapped.` in A"));
  EXPECT_THAT(causes({{"a", x}, {"b", y}}, {{"module.a", y}, {"module.b", y}}),
              Contains(HasSubstr("same keys, but other values")));
  EXPECT_THAT(causes({{"old", x}}, {{"new", x}}), ElementsAre("B has the values of `old` under `new`"));
  EXPECT_THAT(causes({{"a.w", x}}, {{"b.w", y}}), IsEmpty());
}

TEST_F(Diffs, ExplainsWhatWasDoneToATensorAndNothingElse) {
  const Tensor rounded = cast(x, DType::kBF16);
  std::vector<std::byte> nearly = cast(rounded, DType::kF32).bytes();
  nearly.back() ^= std::byte{1};
  const std::vector<std::tuple<Tensor, Tensor, Words>> table{
      {x, transposed(x, 0, 1), {"transposed"}},
      {wide, transposed(wide, 0, 1), {"transposed"}},
      {wide, reshaped(wide, {5, 3}), {"the same values in another shape"}},
      {x, rounded, {"equal after rounding to bf16"}},
      {rounded, x, {"equal after rounding to bf16"}},
      {x, cast(rounded, DType::kF32), {"equal after rounding to bf16"}},
      {x, cast(cast(x, DType::kF16), DType::kF32), {"equal after rounding to f16"}},
      {rounded, cast(rounded, DType::kF32), {"the same values, cast to F32"}},
      {wide, cast(transposed(wide, 0, 1), DType::kBF16), {"transposed, and equal after rounding to bf16"}},
      {x, Tensor::zeros(x.dtype, x.shape), {"all zeros, as if it had been reset"}},
      {x, Tensor::from_bytes(x.dtype, x.shape, nearly), {}},
      {x, y, {}}};
  for (const auto& [a, b, expected] : table) {
    EXPECT_EQ(causes({{"w", a}}, {{"w", b}}), expected);
    EXPECT_EQ(of({{"w", a}}, {{"w", b}}).differences.size(), 1);
  }
}

TEST_F(Diffs, ExplainsASwap) {
  EXPECT_THAT(causes({{"k", x}, {"v", y}}, {{"k", y}, {"v", x}}),
              ElementsAre("these two keys are swapped: `k` and `v`"));
}

TEST_F(Diffs, ALostTieExplainsADifferenceAndIsOneOnlyOnRequest) {
  const Tree tied{{"embed", shared(x)}, {"head", shared(x)}};
  EXPECT_THAT(causes(tied, {{"embed", x}, {"head", y}}),
              ElementsAre(HasSubstr("no longer tied: `embed` and `head`")));
  EXPECT_THAT(causes(tied, {{"embed", x}}), ElementsAre(HasSubstr("tied to `embed` in A")));
  const Diff copied = of(tied, {{"embed", x}, {"head", x}});
  EXPECT_THAT(copied.differences, IsEmpty());
  EXPECT_THAT(copied.notes, ElementsAre(HasSubstr("no longer tied")));
  EXPECT_THAT(keys(of(tied, {{"embed", x}, {"head", x}}, {.same_ties = true})), ElementsAre("head"));
  EXPECT_THAT(keys(of(tied, tied, {.same_ties = true})), IsEmpty());
}

TEST_F(Diffs, ADtypeChangeCountsUnderAToleranceUnlessItIsAllowed) {
  const Tree a{{"w", x}};
  const Tree b{{"w", cast(x, DType::kBF16)}};
  EXPECT_THAT(keys(of(a, b, {.tolerance = {.rtol = 0.01}})), ElementsAre("w"));
  EXPECT_THAT(keys(of(a, b, {.tolerance = {.rtol = 0.01}, .any_dtype = true})), IsEmpty());
  EXPECT_THAT(keys(of(a, b, {.tolerance = {.rtol = 0.0001}, .any_dtype = true})), ElementsAre("w"));
}

TEST_F(Diffs, IgnoreTakesBranchesAndMustSelectSomethingButNotEverything) {
  const Tree a{{"opt/m", x}, {"opts", x}};
  const Tree b{{"opt/m", y}, {"opt/v", y}, {"opts", y}};
  EXPECT_THAT(keys(of(a, b, {.ignore = {"opt"}})), ElementsAre("opts"));
  EXPECT_THAT(error_of([&] { of(a, b, {.ignore = {"otp*"}}); }), HasSubstr("matches no key"));
  EXPECT_THAT(error_of([&] { of(a, b, {.ignore = {"*"}}); }), HasSubstr("nothing would be compared"));
}

TEST_F(Diffs, ShardsAFolderAndAFileOfOneModelAreEqual) {
  const fs::path sharded = sample("hf_sharded_bin/ckpt");
  const Tree weights = open_tree(sharded / "pytorch_model.bin.index.json");
  fs::create_directories(scratch / "one");
  write_safetensors(weights, scratch / "one/model.safetensors");
  fs::copy(sharded / "config.json", scratch / "one");
  EXPECT_THAT(keys(diff_checkpoints(sharded, scratch / "one", {})), IsEmpty());
  const Diff with_file = diff_checkpoints(scratch / "one/model.safetensors", sharded, {});
  EXPECT_THAT(keys(with_file), IsEmpty());
  EXPECT_THAT(with_file.notes, ElementsAre(HasSubstr("config.json of B")));
  scratch.write("one/own.state", "x");
  EXPECT_THAT(keys(diff_checkpoints(scratch / "one/model.safetensors", scratch / "one", {})),
              ElementsAre("own.state"));
  scratch.write("one/config.json", "{\"n_head\": 9}");
  EXPECT_THAT(keys(diff_checkpoints(sharded, scratch / "one", {})), Contains("config.json/n_head"));
}

TEST_F(Diffs, AGlobAndASubtreeMeanTheSameInEveryLayoutOfAModel) {
  for (const auto& [name, head] : {std::pair{"a/text", x}, {"b/text", y}}) {
    fs::create_directories(scratch / name);
    write_safetensors({{"model.w", head}, {"lm_head.weight", head}}, scratch / name / "model.safetensors");
  }
  const auto ignoring = [&](const Words& globs) {
    return keys(diff_checkpoints(scratch / "a/text", scratch / "b/text", {.ignore = globs}));
  };
  EXPECT_THAT(ignoring({"model.*"}), ElementsAre("model.safetensors/lm_head.weight"));
  EXPECT_THAT(ignoring({"lm_head"}), ElementsAre("model.safetensors/model.w"));
  EXPECT_THAT(ignoring({"model.safetensors/lm*"}), ElementsAre("model.safetensors/model.w"));
  fs::remove(scratch / "b/text/model.safetensors");
  write_safetensors({{"model.w", x}, {"lm_head.weight", x}}, scratch / "b/text/1.safetensors");
  scratch.write("b/text/model.safetensors.index.json", R"({"weight_map": {"model.w": "1.safetensors"}})");
  EXPECT_THAT(keys(diff_checkpoints(scratch / "a", scratch / "b", {})), IsEmpty());
  EXPECT_THAT(keys(diff_checkpoints(scratch / "a", scratch / "b/text", {.subtree_a = "text"})), IsEmpty());
}

TEST_F(Diffs, AnOptimizersStepIsExactAlthoughItIsAFloat) {
  const auto at = [](float step) { return Tree{{"state/0/step", Tensor::from_floats({}, {&step, 1})}}; };
  EXPECT_THAT(keys(of(at(10000), at(10005), {.tolerance = {.rtol = 0.01}})), ElementsAre("state/0/step"));
}

TEST_F(Diffs, ADistributedCheckpointEqualsTheNestedDictThatItCameFrom) {
  const Diff diff = diff_checkpoints(sample("more_dcp_nested/ckpt.pt"), sample("more_dcp_mesh/ckpt"), {});
  EXPECT_THAT(keys(diff), IsEmpty());
  EXPECT_EQ(diff.a.size(), 4);
}

TEST_F(Diffs, MetadataThatBothHaveIsCompared) {
  for (const auto& [name, from, to, key] :
       {std::tuple{"st_edges/ckpt.safetensors", "1200", "1300", "__metadata__/step"},
        {"gguf_q8/ckpt.gguf", "tiny", "tony", "__metadata__/general.name"}}) {
    std::string bytes = read_file(sample(name));
    scratch.write("changed", bytes.replace(bytes.find(from), 4, to));
    EXPECT_THAT(keys(diff_checkpoints(sample(name), scratch / "changed", {})), ElementsAre(key));
  }
  std::string bytes = read_file(sample("st_edges/ckpt.safetensors"));
  scratch.write("m/model.safetensors", bytes.replace(bytes.find("1200"), 4, "1300"));
  EXPECT_THAT(keys(diff_checkpoints(sample("st_edges/ckpt.safetensors"), scratch / "m", {})),
              ElementsAre("__metadata__/step"));
}

}  // namespace
}  // namespace ckptcheck
