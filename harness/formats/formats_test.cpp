#include <gmock/gmock.h>

#include <cmath>

#include "harness/formats/hash.h"
#include "harness/formats/json.h"
#include "harness/formats/open.h"
#include "harness/formats/pickle/literal.h"
#include "harness/formats/safetensors.h"
#include "harness/formats/toml.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

using testing::HasSubstr;

std::string safetensors_file(const std::string& header, std::size_t data_bytes) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header +
         std::string(data_bytes, 'x');
}

TEST(Safetensors, WhatIsWrittenReadsBackTheSame) {
  const Scratch scratch;
  const std::vector<float> large(kChunkBytes / 2 + 3, 1.5F);
  const Tree tree{{"quote\"é/key", Tensor::from_floats({std::ssize(large)}, large)},
                  {"empty", Tensor::from_floats({2, 0}, {})},
                  {"scalar", Tensor::from_integers({}, std::vector<std::int64_t>{-7})}};
  write_safetensors(tree, scratch / "a");
  const Tree read = open_tree(scratch / "a");
  ASSERT_EQ(keys_of(read), keys_of(tree));
  for (const auto& [key, leaf] : tree) {
    EXPECT_EQ(show(read.at(key)), show(leaf));
    EXPECT_TRUE(std::get<Tensor>(read.at(key)).bytes() == std::get<Tensor>(leaf).bytes()) << key;
  }
}

TEST(Safetensors, ReadsWhatTheLibraryWrote) {
  const Tree tree = read_safetensors(source_path("fixtures/llama-tiny/expected.safetensors"));
  EXPECT_EQ(show(tree.at("logits")), "F32[3, 13, 67]");
  EXPECT_NEAR(std::get<Tensor>(tree.at("losses")).numbers().front(), 4.377021, 1e-6);
}

TEST(Safetensors, ABadFileIsRefusedWithItsNameAndTheCause) {
  const auto one = [](const std::string& fields) { return R"({"a":{"dtype":"F32",)" + fields + "}}"; };
  const std::vector<std::pair<std::string, std::string>> table{
      {"abc", "truncated"},
      {"some other text", "not a safetensors file"},
      {safetensors_file("{}", 0).substr(0, 9), "the header ends at byte 10 of 9"},
      {safetensors_file("{]", 0), "not valid JSON"},
      {safetensors_file("[]", 0), "expected a table"},
      {safetensors_file(one(R"("shape":[2],"data_offsets":[0,8])"), 7), "a: ends at data byte 8 of 7"},
      {safetensors_file(one(R"("shape":[2],"data_offsets":[0,8])"), 9), "1 bytes follow"},
      {safetensors_file(one(R"("shape":[2],"data_offsets":[4,12])"), 12), "a: starts at data byte 4"},
      {safetensors_file(one(R"("shape":[3],"data_offsets":[0,8])"), 8), "takes 12 bytes"},
      {safetensors_file(one(R"("shape":[-1],"data_offsets":[0,0])"), 0), "must be at least 0"},
      {safetensors_file(one(R"("shape":[1],"data_offsets":[0])"), 4), "a begin and an end"},
      {safetensors_file(one(R"("shape":[4294967296,4294967296],"data_offsets":[0,0])"), 0), "overflows"},
      {safetensors_file(R"({"a":{"dtype":"F33","shape":[],"data_offsets":[0,4]}})", 4),
       "unknown name \"F33\""}};
  const Scratch scratch;
  for (const auto& [content, cause] : table) {
    const fs::path path = scratch.write("bad.safetensors", content);
    EXPECT_THAT(error_of([&] { open_tree(path); }),
                testing::AllOf(testing::StartsWith(path.string()), HasSubstr(cause)));
  }
}

TEST(Safetensors, AFileThatShrinksIsAnErrorNotZeros) {
  const Scratch scratch;
  write_safetensors({{"a", Tensor::from_floats({2}, std::vector{1.0F, 2.0F})}}, scratch / "a");
  const Tree tree = read_safetensors(scratch / "a");
  fs::resize_file(scratch / "a", fs::file_size(scratch / "a") - 1);
  EXPECT_THAT(error_of([&] { std::get<Tensor>(tree.at("a")).bytes(); }), HasSubstr("shrank"));
}

TEST(Json, ReadsPythonsNonFiniteNumbersButNotInsideStrings) {
  const Value value =
      parse_json(R"({"a": [NaN, {}, -Infinity], "b\"NaN": "Infinity{", "c": Infinity})", {"f", 1});
  EXPECT_EQ(to_json(value), R"({"a":["nan",{},"-inf"],"b\"NaN":"Infinity{","c":"inf"})");
  EXPECT_TRUE(std::isinf(value.find("c")->number()));
}

TEST(Json, HugeWholeNumbersKeepEveryDigit) {
  EXPECT_EQ(parse_json("[18446744073709551615, 340282366920938463463374607431768211455]", {"f", 1}).show(),
            "[18446744073709551615, 340282366920938463463374607431768211455]");
}

TEST(Json, NumbersAreWrittenAsTheyWereRead) {
  const std::string numbers =
      "[0,-7,1.0,-0.0,0.1,1e-05,1e+23,5e-324,1.7976931348623157e+308,-9223372036854775808,-"
      "9223372036854775809]";
  EXPECT_EQ(to_json(parse_json(numbers, {"f", 1})), numbers);
  EXPECT_EQ(to_json(parse_json("[1E2, -1e-999]", {"f", 1})), "[100.0,-0.0]");
}

TEST(Json, IndentsEveryItemButLeavesEmptyContainersOnTheirLine) {
  EXPECT_EQ(to_json(parse_json(R"({"a": [1, null], "b\u0000": {}, "c": []})", {"f", 1}), 2),
            "{\n  \"a\": [\n    1,\n    null\n  ],\n  \"b\\u0000\": {},\n  \"c\": []\n}");
}

TEST(Json, WhatIsNotJsonIsRefusedAtItsLine) {
  for (const std::string bad :
       {"", "[1,]", "[01]", "[1.]", "[1e999]", "[9e308]", "[Na]", "[NInf]", "[nan]", "{} {}", "{1: 2}", "\"a",
        "\"\xff\"", "{\"\xc3\": 1}", R"("\udc80")", R"("\ud800")", "\"\t\""}) {
    EXPECT_THAT(error_of([&] { parse_json("\n" + bad, {"f", 1}); }),
                testing::StartsWith("f:2: not valid JSON"))
        << bad;
  }
}

TEST(Json, ErrorsNameTheLineOfTheFile) {
  const Scratch scratch;
  const fs::path lines = scratch.write("f", "{}\r\n\n{\"a\": }\n");
  EXPECT_THAT(error_of([&] { read_json_lines(lines, false, [](const Node&) {}); }),
              testing::StartsWith(lines.string() + ":3: not valid JSON"));
  EXPECT_THAT(error_of([] { parse_json(std::string("{}\0{", 4), {"f", 1}); }), HasSubstr("not valid JSON"));
  EXPECT_THAT(error_of([] { parse_json(std::string(100000, '['), {"f", 1}); }), HasSubstr("levels deep"));
}

TEST(Json, OutputIsValidWhateverTheString) { EXPECT_EQ(to_json("a\xff\n"), "\"a\xef\xbf\xbd\\n\""); }

TEST(Text, AByteOrderMarkChangesNothing) {
  const Scratch scratch;
  using namespace std::string_literals;
  const std::vector<std::pair<std::string, std::string>> table{{"", ""},
                                                               {"a", "a"},
                                                               {"\xEF\xBB\xBF", ""},
                                                               {"\xFF\xFE", ""},
                                                               {"\xFE\xFF", ""},
                                                               {"a\xFF\0"s, "a\xFF\0"s},
                                                               {"\xEF\xBB\xBFz\xFF\0"s, "z\xFF\0"s},
                                                               {"\xFF\xFEz\0\0\0"s, "z\0"s},
                                                               {"\xFF\xFE\x3D\xD8\0\xDE"s, "😀"},
                                                               {"\xFE\xFF\xD8\x3D\xDE\0\0z"s, "😀z"},
                                                               {"\xFF\xFE\0\0z\0\0\0"s, "z"}};
  for (const auto& [saved, text] : table) EXPECT_EQ(read_text(scratch.write("a", saved)), text);
  for (const std::string& cut :
       {"\xFF\xFEz\0y"s, "\xFE\xFF\0z\0"s, "\xFF\xFEz\0\x3D\xD8"s, "\xFF\xFEz\0\0\xDEz\0"s})
    EXPECT_THAT(error_of([&] { read_text(scratch.write("a", cut)); }),
                HasSubstr("a: byte 4: not valid UTF-16"));
}

TEST(Text, JsonIsRecognisedByItsContentHoweverItWasSaved) {
  const Scratch scratch;
  using namespace std::string_literals;
  for (const std::string& saved : {" [1]"s, "\xEF\xBB\xBF [1]"s, "\xFF\xFE \0[\0\x31\0]\0"s})
    EXPECT_EQ(open_checkpoint(scratch.write("state", saved)).format, "JSON");
}

TEST(Pickle, BinaryIntegersAreInTwosComplementOfAnyLength) {
  using namespace std::string_literals;
  const std::string zeros(8, '\0');
  const std::vector<std::pair<std::string, std::string>> table{
      {"", "0"},
      {"\0"s, "0"},
      {"\x01", "1"},
      {"\xFF", "-1"},
      {"\xFF\0"s, "255"},
      {"\0\x80"s, "-32768"},
      {zeros.substr(1) + "\x80", "-9223372036854775808"},
      {zeros + "\x01", "18446744073709551616"},
      {zeros + "\xFF", "-18446744073709551616"}};
  for (const auto& [bytes, digits] : table) EXPECT_EQ(pickle::binary_integer(bytes).value().show(), digits);
}

TEST(Toml, KeepsTheOrderAndTheLines) {
  const Scratch scratch;
  const Value value = read_toml(scratch.write("a.toml", "z = 1\n\n[b]\ny = [1.5,\n true]\n[a]\n"));
  EXPECT_EQ(value.show(), "{z = 1, b = {y = [1.5, true]}, a = {}}");
  EXPECT_EQ(value.find("b")->line, 3);
  EXPECT_EQ(value.find("b")->find("y")->as<Value::List>()->back().line, 5);
}

TEST(Toml, ReadsFilesAsEditorsSaveThem) {
  const Scratch scratch;
  using namespace std::string_literals;
  for (const std::string& content : {"a = 'é'"s, "\xEF\xBB\xBF"s + "a = 'é'\r\n",
                                     "\xFF\xFE"s + "a\0=\0'\0\xE9\0'\0"s, "\xFE\xFF\0a\0=\0'\0\xE9\0'"s}) {
    EXPECT_EQ(read_toml(scratch.write("a.toml", content)).show(), "{a = \"é\"}");
  }
  EXPECT_THAT(error_of([&] { read_toml(scratch.write("a.toml", "\xFF\xFE\x61")); }),
              HasSubstr("not valid UTF-16"));
  EXPECT_THAT(error_of([&] { read_toml(scratch.write("a.toml", "\na = 2026-01-01")); }),
              HasSubstr("a.toml:2: dates"));
}

TEST(Hash, IsXxh3) { EXPECT_EQ(Hasher().hex(), "2d06800538d394c2"); }

}  // namespace
}  // namespace ckptcheck
