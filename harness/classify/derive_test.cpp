#include "harness/classify/derive.h"

#include <gmock/gmock.h>

#include <numeric>

#include "harness/formats/open.h"
#include "harness/tree/layout.h"
#include "harness/tree/recode.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Tensor of(const Shape& shape, const std::vector<float>& values) { return Tensor::from_floats(shape, values); }
Tensor row(const std::vector<float>& values) { return of({std::ssize(values)}, values); }

Tensor counting(const Shape& shape, float first = 0) {
  std::vector<float> values(Tensor{DType::kF32, shape}.elements());
  std::iota(values.begin(), values.end(), first);
  return of(shape, values);
}

Tensor stored(Tensor tensor, std::uint64_t id) {
  tensor.storage.id = id;
  return tensor;
}

class Derive : public testing::Test {
 protected:
  // The status, and then the code of each finding.
  std::string judge(const Tree& source, const Tree& target, const std::string& rules,
                    const DeriveOptions& options = {.values = true}) {
    result = classify_trees(source, target, read_rules_file(scratch.write("rules.toml", rules)), options);
    std::string text(result.status_name());
    for (const Finding& finding : result.findings) text += " " + finding.code;
    return text;
  }

  static std::string rule(const std::string& source, const std::string& target,
                          const std::string& operations = "") {
    return fmt::format("[[transforms]]\nsource = {}\ntarget = {}\noperations = [{}]\n", source, target,
                       operations);
  }

  Scratch scratch;
  Classification result;
  Tensor x = counting({2, 2}), y = counting({2, 2}, 10);
  Tree qkv{{"l.q", counting({8})}, {"l.k", counting({2}, 8)}, {"l.v", counting({2}, 10)}};
  Tree fused{{"l.qkv", counting({12})}};
};

TEST_F(Derive, EachOperationGivesTheStatedValuesAndSoDoesItsOpposite) {
  struct Row {
    Tree source, target;
    std::string from, to, forward, backward;
  };
  const Tree pair{{"a", row({0, 1})}, {"b", row({2, 3})}};
  const std::vector<Row> table{
      {{{"w", counting({2, 3})}},
       {{"w", of({3, 2}, {0, 3, 1, 4, 2, 5})}},
       "'w'",
       "'w'",
       "'transpose'",
       "'transpose'"},
      {{{"w", counting({2, 2, 1})}},
       {{"w", of({1, 2, 2}, {0, 2, 1, 3})}},
       "'w'",
       "'w'",
       "{op='transpose', dims=[0, 2]}",
       "{op='transpose', dims=[-1, 0]}"},
      {qkv, fused, "['q$', 'k$', 'v$']", "'qkv'", "{op='concatenate', sizes=[8, 2, 2]}",
       "{op='split', sizes=[8, 2, 2]}"},
      {{{"a", x}, {"b", of({2, 1}, {8, 9})}},
       {{"c", of({2, 3}, {0, 1, 8, 2, 3, 9})}},
       "['a', 'b']",
       "'c'",
       "{op='concatenate', dim=1, sizes=[2, 1]}",
       "{op='split', dim=-1, sizes=[2, 1]}"},
      {pair,
       {{"c", of({2, 2}, {0, 2, 1, 3})}},
       "['a', 'b']",
       "'c'",
       "{op='stack', dim=1}",
       "{op='unstack', dim=1}"},
      {pair, {{"c", row({0, 2, 1, 3})}}, "['a', 'b']", "'c'", "'interleave'", "'deinterleave'"},
      {qkv,
       {{"l.qkv", row({0, 1, 2, 3, 8, 10, 4, 5, 6, 7, 9, 11})}},
       "['q$', 'k$', 'v$']",
       "'qkv'",
       "{op='interleave', sizes=[8, 2, 2], groups=2}",
       "{op='deinterleave', sizes=[8, 2, 2], groups=2}"},
      {{{"w", counting({6})}},
       {{"w", row({0, 2, 4, 1, 3, 5})}},
       "'w'",
       "'w'",
       "{op='interleave', parts=3}",
       "{op='deinterleave', parts=3}"},
      {{{"w", counting({12, 1})}},
       {{"w", of({12, 1}, {0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11})}},
       "'w'",
       "'w'",
       "{op='rope_permute', heads=2}",
       "{op='rope_unpermute', heads=2}"},
      {{{"w", cast(x, DType::kBF16)}},
       {{"w", x}},
       "'w'",
       "'w'",
       "{op='cast', to='F32'}",
       "{op='cast', from='F32', to='BF16'}"}};
  for (const Row& each : table) {
    EXPECT_EQ(judge(each.source, each.target, rule(each.from, each.to, each.forward)), "PASS")
        << each.forward;
    EXPECT_EQ(result.entries.at(0).category, Category::kReversibleTransform);
    EXPECT_EQ(judge(each.target, each.source, rule(each.to, each.from, each.backward)), "PASS")
        << each.backward;
  }
}

TEST_F(Derive, ExpertsAreStackedInTheOrderOfTheirNumbersInEachLayer) {
  Tree experts, stacked;
  for (const int layer : {0, 1}) {
    for (int expert = 0; expert < 11; ++expert) {
      for (const int half : {0, 1})
        experts[fmt::format("l.{}.e.{}.w{}", layer, expert, half)] =
            row({static_cast<float>(100 * layer + 2 * expert + half)});
    }
    stacked[fmt::format("l.{}.all", layer)] = counting({11, 2}, static_cast<float>(100 * layer));
  }
  const std::string merge =
      rule("['l.*.e.*.w0', 'l.*.e.*.w1']", "'l.*.all'", "'stack', {op='concatenate', dim=1}");
  EXPECT_EQ(judge(experts, stacked, merge), "PASS");
  EXPECT_EQ(judge(stacked, experts, rule("'l.*.all'", "['l.*.e.*.w0', 'l.*.e.*.w1']", "'unstack', 'split'")),
            "PASS");
  experts.erase("l.1.e.4.w0");
  EXPECT_EQ(judge(experts, stacked, merge), "FAIL transform_failed incomplete_coverage");
  EXPECT_THAT(result.findings[0].message, HasSubstr("index 4 is missing"));
}

TEST_F(Derive, AReverseMustGiveTheSourcesBitsBack) {
  for (const char* operation : {"'concatenate'", "{op='concatenate', sizes=[4, 4, 4]}"}) {
    EXPECT_EQ(judge(qkv, fused, rule("['q$', 'k$', 'v$']", "'qkv'", operation)),
              "FAIL irreversible_transform");
    EXPECT_THAT(result.findings[0].message,
                HasSubstr("F32[8], F32[2], F32[2] came back as F32[4], F32[4], F32[4]"));
  }
  const Tensor fine = row({1, 1.001F});
  EXPECT_EQ(
      judge({{"w", fine}}, {{"w", cast(fine, DType::kBF16)}}, rule("'w'", "'w'", "{op='cast', to='BF16'}")),
      "FAIL irreversible_transform");
  EXPECT_EQ(judge({{"w", fine}}, {{"w", fine}},
                  rule("'w'", "'w'", "{op='cast', to='F16'}, {op='cast', to='F32'}"), {}),
            "FAIL irreversible_transform");
  EXPECT_EQ(judge({{"a", x}}, {{"c", x}}, rule("['a', 'b']", "'c'")), "FAIL irreversible_transform");
}

TEST_F(Derive, ShapesTypesAndOnRequestValuesMustFit) {
  EXPECT_EQ(judge({{"w", x}}, {{"w", counting({4})}}, ""), "FAIL shape_mismatch incomplete_coverage");
  EXPECT_EQ(judge({{"w", x}}, {{"w", counting({4})}}, "non_persistent = 'w'\ninference_only = 'w'"),
            "FAIL shape_mismatch incomplete_coverage");
  EXPECT_EQ(judge({{"a", x}, {"w", x}}, {{"a", x}, {"w", counting({4})}},
                  "training_only = 'w'\ninference_only = 'w'"),
            "PASS");
  EXPECT_EQ(judge({{"w", x}}, {{"w", cast(x, DType::kF16)}}, ""), "FAIL dtype_mismatch");
  EXPECT_EQ(judge({{"w", x}}, {{"w", y}}, "", {}), "PASS");
  EXPECT_EQ(judge({{"w", x}}, {{"w", y}}, "", {.values = true, .tolerance = {.atol = 10}}), "PASS");
  EXPECT_EQ(judge({{"w", x}}, {{"w", transposed(x, 0, 1)}}, ""), "FAIL values_differ");
  EXPECT_THAT(result.findings[0].message, HasSubstr("transposed"));
}

TEST_F(Derive, TransformsChainAndCarryGroupsAndStayInTheirScope) {
  const std::string rules = "[[transforms]]\nsource_prefix = 'module.'\ntarget_prefix = ''\n" +
                            rule(R"('h\.(\d+)\.(a|b)')", R"('\2.layers.\1')") +
                            "[[transforms]]\nscope = 'text'\nsource = '^gamma'\ntarget = '^weight'\n";
  const Tree target{{"b.layers.7", x}, {"text.weight", y}, {"text2.gamma", x}, {"vision.text.gamma", x}};
  EXPECT_EQ(judge({{"module.h.7.b", x}, {"text.gamma", y}, {"text2.gamma", x}, {"vision.text.gamma", x}},
                  target, rules),
            "PASS");
  EXPECT_EQ(result.entries[0].category, Category::kSameShapeRename);
  EXPECT_THAT(result.entries[0].sources, ElementsAre("module.h.7.b"));
  EXPECT_EQ(result.entries[0].transforms.size(), 2);
  EXPECT_EQ(result.entries[2].category, Category::kDirectLoad);
}

TEST_F(Derive, TwoSourcesCannotClaimOneTarget) {
  const Tree both{{"old", x}, {"w", y}};
  EXPECT_EQ(judge(both, {{"w", y}}, rule("'old'", "'w'"), {}),
            "FAIL conflicting_sources incomplete_coverage");
  EXPECT_THAT(result.findings[0].message, HasSubstr("old and w both become w"));
  EXPECT_EQ(judge(both, {{"w", y}}, "inference_only = 'old'\n" + rule("'old'", "'w'")), "PASS");
  EXPECT_EQ(judge({{"a", x}, {"b", y}}, {{"a", stored(x, 1)}, {"b", stored(x, 1)}}, "", {}),
            "FAIL conflicting_sources");
}

TEST_F(Derive, AnAliasMustReallyBeOne) {
  const std::string alias = "aliases = { head = 'embed' }";
  const Tree once{{"embed", x}};
  EXPECT_EQ(judge(once, {{"embed", stored(x, 1)}, {"head", stored(x, 1)}}, ""), "PASS");
  EXPECT_EQ(result.entries[1].category, Category::kAliasOrNonPersistent);
  EXPECT_EQ(judge(once, {{"embed", x}, {"head", x}}, ""), "FAIL incomplete_coverage");
  EXPECT_EQ(judge(once, {{"embed", x}, {"head", x}}, alias), "PASS");
  EXPECT_EQ(judge(once, {{"embed", x}, {"head", y}}, alias), "FAIL false_alias incomplete_coverage");
  EXPECT_EQ(judge(once, {{"embed", stored(x, 1)}, {"head", stored(x, 2)}}, alias),
            "FAIL false_alias incomplete_coverage");
  EXPECT_EQ(judge({{"w", x}}, {{"w", x}, {"head", x}}, alias), "FAIL false_alias incomplete_coverage");
  EXPECT_EQ(judge({{"embed", x}, {"head", x}}, once, alias), "PASS");
  EXPECT_EQ(judge({{"embed", x}, {"head", y}}, once, alias), "FAIL false_alias incomplete_coverage");
}

TEST_F(Derive, ConstantValuesDoNotProveAnAlias) {
  const Tensor ones = row({1, 1});
  EXPECT_EQ(judge({{"a", ones}}, {{"a", ones}, {"b", ones}}, "aliases = { b = 'a' }"),
            "INCONCLUSIVE unproven_alias");
}

TEST_F(Derive, ACopyFillsAnUntiedHead) {
  EXPECT_EQ(
      judge({{"embed", x}}, {{"embed", x}, {"head", x}}, rule("'embed'", "['embed', 'head']", "'copy'")),
      "PASS");
}

TEST_F(Derive, AnExcludedSourceGivesWayAndNeedNotReverse) {
  const DeriveOptions strictly{.values = true, .strict = true};
  EXPECT_EQ(judge({{"a", x}, {"b", y}}, {{"a", stored(x, 1)}, {"b", stored(x, 1)}}, "inference_only = 'b'",
                  strictly),
            "PASS");
  EXPECT_EQ(judge({{"a", x}, {"b", y}}, {{"a", x}, {"b", x}}, "inference_only = 'b'\ntraining_only = 'b'",
                  strictly),
            "PASS");
  const std::string narrow = "inference_only = 'b'\n" + rule("'^'", "''", "{op='cast', to='BF16'}");
  const Tree source{{"a", x}, {"b", row({1.001F})}};
  EXPECT_EQ(judge(source, {{"a", cast(x, DType::kBF16)}}, narrow, strictly), "PASS");
  EXPECT_EQ(judge(source, {{"a", cast(x, DType::kBF16)}, {"b", cast(row({1}), DType::kBF16)}}, narrow),
            "FAIL irreversible_transform");
}

TEST_F(Derive, FurtherWeightsInAFolderAreNotLeftOut) {
  EXPECT_EQ(judge({{"w", x}}, {{"model.safetensors/w", x}, {"pytorch_model.bin/w", x}}, ""), "PASS");
  EXPECT_EQ(judge({{"w", x}}, {{"model.safetensors/w", x}, {"value_head.safetensors/w", x}}, ""),
            "FAIL incomplete_coverage");
}

TEST_F(Derive, SuggestionsFollowALayersRoleWhereShapesAreAlike) {
  const Tree meta{{"tok_embeddings.weight", x},
                  {"output.weight", y},
                  {"layers.0.attention.wq.weight", x},
                  {"layers.0.attention.wo.weight", y}};
  const Tree hub{{"model.embed_tokens.weight", x},
                 {"lm_head.weight", y},
                 {"model.layers.0.self_attn.q_proj.weight", x},
                 {"model.layers.0.self_attn.o_proj.weight", y}};
  judge(meta, hub, "");
  EXPECT_EQ(judge(meta, hub, std::string(result.suggested_rules)), "PASS");
}

TEST_F(Derive, RulesThatMatchNothingAreReportedAndFailOnlyIfStrict) {
  const std::string rules =
      "training_only = 'aux*'\naliases = { p = 'q' }\n" + rule("'typo'", "'w'", "'transpose'");
  EXPECT_EQ(judge({{"w", x}}, {{"w", x}}, rules), "PASS");
  EXPECT_THAT(result.unused_rules,
              ElementsAre("training_only \"aux*\"", "alias \"p\"", "transform \"typo -> w\""));
  EXPECT_EQ(result.entries[0].category, Category::kDirectLoad);
  EXPECT_EQ(judge({{"w", x}}, {{"w", x}}, rules, {.strict = true}), "FAIL unused_rule");
}

TEST_F(Derive, ARuleThatCannotBeExecutedNamesItsLine) {
  const std::vector<std::pair<std::string, std::string>> table{
      {rule("['a', 'b']", "'c'", "'transpose'"), "give 2 tensors for 1 target"},
      {rule("'a'", "'c'", "'split'"), "needs several targets"},
      {rule("'a'", "'c[0-9]'"), "stands for more than one string"},
      {rule("'a'", R"('c\1')"), "more groups than the source"},
      {"[[transforms]]\nsource = 'a'\ntarget_prefix = 'b'", "goes with"},
      {"trainig_only = []", "did you mean \"training_only\"?"}};
  for (const auto& each : table) {
    EXPECT_THAT(error_of([&] { judge({{"a", x}}, {{"c", x}}, "\n" + each.first); }),
                AllOf(testing::ContainsRegex("rules.toml:[24]: "), HasSubstr(each.second)));
  }
}

TEST_F(Derive, TensorsThatDoNotFitAnOperationAreAFinding) {
  for (const char* operation : {"'transpose'", "{op='rope_permute', heads=4}",
                                "{op='cast', from='F16', to='F32'}", "{op='interleave', sizes=[5, 5]}"}) {
    EXPECT_THAT(judge(fused, fused, rule("'qkv'", "'qkv'", operation)),
                testing::StartsWith("FAIL transform_failed"))
        << operation;
  }
  qkv.erase("l.k");
  EXPECT_EQ(judge(qkv, fused, rule("['q$', 'k$', 'v$']", "'qkv'", "'concatenate'")),
            "FAIL transform_failed incomplete_coverage");
}

TEST_F(Derive, SuggestedRulesCloseTheGapsInBothDirections) {
  Tree hub, own;
  for (const int layer : {0, 1}) {
    const Tensor whole = counting({4, 12}, static_cast<float>(100 * layer));
    hub[fmt::format("h.{}.attn.fused.weight", layer)] = whole;
    own[fmt::format("blocks.{}.attn.q.weight", layer)] = sliced(transposed(whole, 0, 1), 0, 0, 8);
    own[fmt::format("blocks.{}.attn.k.weight", layer)] = sliced(transposed(whole, 0, 1), 0, 8, 2);
    own[fmt::format("blocks.{}.attn.v.weight", layer)] = sliced(transposed(whole, 0, 1), 0, 10, 2);
    hub[fmt::format("h.{}.ln.gamma", layer)] = own[fmt::format("blocks.{}.ln.weight", layer)] = counting({4});
    hub[fmt::format("h.{}.it's \x1b[odd]", layer)] = counting({2, 3});
    own[fmt::format("blocks.{}.it's \x1b[odd]", layer)] =
        cast(transposed(counting({2, 3}), 0, 1), DType::kF64);
  }
  for (const auto& [source, target] : {std::pair{hub, own}, {own, hub}}) {
    EXPECT_EQ(judge(source, target, ""), "FAIL incomplete_coverage");
    const std::string suggested = result.suggested_rules;
    EXPECT_EQ(judge(source, target, suggested, {.values = true, .strict = true}), "PASS") << suggested;
    EXPECT_THAT(result.suggested_rules, IsEmpty());
    EXPECT_EQ(suggested.find('\x1b'), std::string::npos);
  }
}

TEST_F(Derive, WhatWouldOnlyExcuseAKeyIsSuggestedAsAComment) {
  EXPECT_EQ(judge({{"w", x}, {"h.0.mask", y}}, {{"w", x}, {"aux", row({1})}}, ""),
            "FAIL incomplete_coverage");
  EXPECT_THAT(result.suggested_rules,
              AllOf(HasSubstr("# training_only = ['aux']"), HasSubstr("# inference_only = ['h.*.mask']")));
}

TEST_F(Derive, OfAFolderOnlyTheWeightsTakePartAndWithNoTensorNothingIsLoaded) {
  const fs::path folder = source_path("fixtures/checkpoints/hf_trainer/ckpt");
  EXPECT_EQ(judge(open_tree(folder), open_tree(folder / "model.safetensors"), ""), "PASS");
  EXPECT_THAT(result.notes, ElementsAre(HasSubstr("optimizer.pt, rng_state.pth")));
  EXPECT_EQ(judge(open_tree(folder / "config.json"), fused, ""), "NOT_LOADED");
}

TEST_F(Derive, ATargetOnTheMetaDeviceGivesShapesButNoValues) {
  const Tree meta = open_tree(source_path("fixtures/checkpoints/meta.pt"));
  const Tree source{{"weight", counting({2, 3})}, {"bias", counting({2})}};
  EXPECT_EQ(judge(source, meta, "", {}), "PASS");
  EXPECT_THAT(error_of([&] { judge(source, meta, ""); }),
              HasSubstr("meta.pt: meta/data.pkl: a tensor was saved from the meta device"));
}

TEST_F(Derive, VersionOneOfTheRulesFileStillWorks) {
  const Tree source{{"module.text.q", counting({8})},
                    {"module.text.k", counting({2}, 8)},
                    {"module.embed", cast(x, DType::kBF16)},
                    {"module.mask", x}};
  const Tree target{{"text.qk", counting({10})}, {"embed", x}, {"head", x}, {"aux", y}, {"cache", y}};
  EXPECT_EQ(judge(source, target, read_file(source_path("fixtures/formats/v1/rules.toml")),
                  {.values = true, .strict = true}),
            "PASS");
}

}  // namespace
}  // namespace ckptcheck
