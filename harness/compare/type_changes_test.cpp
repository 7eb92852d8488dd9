#include <gmock/gmock.h>

#include "harness/compare/diff.h"
#include "harness/formats/open.h"
#include "harness/formats/safetensors.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

fs::path pair_file(const std::string& name) { return source_path("fixtures/pairs") / name; }

Words texts_of(const Diff& diff) {
  Words texts;
  for (const Difference& each : diff.differences) texts.push_back(each.text());
  return texts;
}

Diff different(const DiffOptions& options = {}) {
  return diff_checkpoints(pair_file("different_a.pt"), pair_file("different_b.pt"), options);
}

TEST(TypeChanges, WhateverPythonRestoresDifferentlyIsOneDifference) {
  Words keys;
  for (const Difference& each : different().differences) keys.push_back(each.key);
  const std::string expected =
      "empty_key/__type__ adam/state/0/__key_type__ bool_key/True/__key_type__ float_key/1.0/__key_type__ "
      "none_key/None/__key_type__ "
      "tuple_key/(0, a)/__key_type__ bytes_key/b'a'/__key_type__ both_keys/__order__ "
      "slash_key/a/b/__key_type__ "
      "attribute/scale tensor_attribute/scale parameter_attribute/no_decay requires_grad/__type__ "
      "frozen/__type__ "
      "parameter/__type__ subclass/__type__ array/__type__ maxlen/__type__ deque/__type__ factory/__type__ "
      "partial_factory/__type__ counter/__type__ dict_subclass/__type__ tuple/__type__ set/__type__ "
      "set_item/0 size/__type__ list/__type__ order/__order__ layer_order/_modules/__order__ "
      "whole_float/__type__ numpy_scalar/__type__ path/__type__ global/__type__ bytes/__type__ "
      "version/_metadata lost_version/_metadata tied_parameters/1 tied_moments/exp_avg_sq ";
  for (const std::string& key : keys) EXPECT_THAT(" " + expected, HasSubstr(" " + key + " "));
  EXPECT_EQ(join(keys, " ").size() + 1, expected.size()) << join(keys, " ");
}

TEST(TypeChanges, AdamsStateUnderStringKeysIsADifferenceOfType) {
  const Diff diff = different({.subtree_a = "adam", .subtree_b = "adam"});
  ASSERT_THAT(texts_of(diff), ElementsAre(R"(state/0/__key_type__ is "str" instead of "int")"));
  EXPECT_EQ(diff.differences[0].kind, Difference::Kind::kType);
  EXPECT_THAT(texts_of(different({.ignore = {"state/*"}, .subtree_a = "adam", .subtree_b = "adam"})),
              IsEmpty());
}

TEST(TypeChanges, ATensorsGlobCoversItsAttributesAndItsType) {
  const Words left = texts_of(different({.ignore = {"attribute", "frozen", "*_metadata"}}));
  EXPECT_EQ(left.size(), texts_of(different()).size() - 4);
}

TEST(TypeChanges, ACopyOfAStateDictAndAnotherProtocolAreEqual) {
  EXPECT_THAT(texts_of(diff_checkpoints(pair_file("alike_a.pt"), pair_file("alike_b.pt"), {})), IsEmpty());
  EXPECT_THAT(texts_of(diff_checkpoints(pair_file("protocol2.pt"), pair_file("protocol5.pkl"), {})),
              IsEmpty());
}

TEST(TypeChanges, AFormatThatCannotHoldThemEqualsThePickle) {
  const Scratch scratch;
  const auto against = [&](const char* key, const fs::path& other) {
    return texts_of(diff_checkpoints(pair_file("different_a.pt"), other, {.subtree_a = key}));
  };
  EXPECT_THAT(against("bool_key", scratch.write("key.json", R"({"True": 1})")), IsEmpty());
  EXPECT_THAT(against("tuple", scratch.write("list.json", "[1.0, 2]")), IsEmpty());
  for (const char* key : {"adam/state", "version"}) {
    write_safetensors(open_branch(pair_file("different_a.pt"), key).tree, scratch / "flat.safetensors");
    EXPECT_THAT(against(key, scratch / "flat.safetensors"), IsEmpty());
  }
}

TEST(TypeChanges, TheyAreSeenInFoldersWhoseWeightsHaveOtherNames) {
  const Scratch scratch;
  scratch.write("a/pytorch_model.bin", read_file(pair_file("different_a.pt")));
  EXPECT_EQ(texts_of(diff_checkpoints(scratch / "a", pair_file("different_b.pt"), {})),
            texts_of(different()));
  scratch.write("b/pytorch_model.bin", read_file(pair_file("different_b.pt")));
  EXPECT_THAT(texts_of(diff_checkpoints(scratch / "a", scratch / "b", {})),
              Contains(HasSubstr("pytorch_model.bin/adam/state/0/__key_type__")));
}

TEST(TypeChanges, TensorsThatWereNeverWrittenAreNotEqual) {
  EXPECT_THAT(error_of([] { diff_checkpoints(pair_file("skip_data.pt"), pair_file("skip_data.pt"), {}); }),
              HasSubstr("under skip_data, so it has no values"));
}

TEST(TypeChanges, MetadataThatASafetensorsFileLostIsMissing) {
  const Scratch scratch;
  const fs::path whole = source_path("fixtures/checkpoints/st_edges/ckpt.safetensors");
  write_safetensors(open_tree(whole), scratch / "bare.safetensors");
  EXPECT_THAT(texts_of(diff_checkpoints(whole, scratch / "bare.safetensors", {})),
              Contains("__metadata__/step is missing"));
}

}  // namespace
}  // namespace ckptcheck
