#include "harness/transform/transform.h"

#include <gmock/gmock.h>

#include "harness/formats/json.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

using testing::HasSubstr;

Transform transform(const std::string& fields) {
  const Value table = parse_json("{" + fields + "}", {"rules", 1});
  return read_transform(Node(table, "rules"));
}

TEST(Pattern, ALoneStarBetweenDotsIsAnIndex) {
  const std::vector<std::tuple<const char*, const char*, bool>> table{
      {"experts.*.w1", "m.experts.10.w1.weight", true},
      {"experts.*.w1", "experts..w1", false},
      {"experts.*.w1", "experts.0.up.w1", false},
      {"experts.*.w1", "experts_0_w1", false},
      {R"(experts\.*\.w1)", "experts.3.w1", true},
      {"^a.*.*.b$", "a.1.22.b", true},
      {"^a.*.*.b$", "a.1.b", false},
      {"^a.*b$", "a.x.y.b", true},
      {"^a.*$", "abc", true},
      {R"(^(.*\.weight)$)", "fc.weight", true},
      {R"(^(.*.weight)$)", "fc.weight", true},
      {R"(^enc\..*\.w$)", "enc.a.b.w", true},
      {R"(^enc.*\.w$)", "encoder.w", true},
      {"^a[.*.]b$", "a*b", true},
      {"^(q|k)_proj", "k_proj", true}};
  for (const auto& [text, key, found] : table) {
    const Value value = text;
    EXPECT_EQ(Pattern(Node(value, "rules")).found_in(key), found) << text << " in " << key;
  }
}

TEST(Transform, SourcesAndTargetsMatchTheirOwnSide) {
  const Transform rename = transform(R"("source": "gamma", "target": "weight", "scope": "text.")");
  EXPECT_EQ(rename.name, "gamma -> weight");
  EXPECT_TRUE(rename.matches_source("text.ln.gamma"));
  EXPECT_FALSE(rename.matches_target("text.ln.gamma"));
  EXPECT_FALSE(rename.matches_target("vision.ln.weight"));
}

TEST(Transform, MergingNamesWithoutAnOperationHasNoReverse) {
  EXPECT_THAT(transform(R"("source": ["a", "b"], "target": "c")").why_irreversible().value(),
              HasSubstr("several sources"));
  EXPECT_FALSE(
      transform(R"("source": ["a", "b"], "target": "c", "operations": ["stack"])").why_irreversible());
}

TEST(Transform, ABadRuleIsRefused) {
  const std::vector<std::pair<const char*, const char*>> table{
      {R"("source": "(", "target": "a")", "source: not a valid regular expression"},
      {R"("source": "", "target": "a")", "would match every key"},
      {R"("source": [], "target": "a")", "at least one pattern"},
      {R"("source": "a", "target": "b", "operations": ["transpse"])", "did you mean \"transpose\"?"},
      {R"("source": "a", "target": "b", "operations": ["cast"])", "\"to\" is missing"},
      {R"("source": "a", "target": "b", "operations": [{"op": "rope_permute", "heads": 0}])",
       "between 1 and"}};
  for (const auto& row : table) EXPECT_THAT(error_of([&] { transform(row.first); }), HasSubstr(row.second));
}

}  // namespace
}  // namespace ckptcheck
