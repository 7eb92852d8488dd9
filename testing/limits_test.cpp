// The real program on files that are too large, too deep or multiply: docs/formats.md.

#include <gmock/gmock.h>

#include <cstring>

#include "harness/cli/shell_test.h"
#include "harness/compare/compare.h"
#include "harness/formats/open.h"
#include "harness/formats/safetensors.h"
#include "testing/archive.h"
#include "testing/caps.h"

namespace ckptcheck {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;
using U32 = std::uint32_t;
using U64 = std::uint64_t;

constexpr std::int64_t kMiB = std::int64_t{1} << 20;
constexpr std::int64_t kGiB = std::int64_t{1} << 30;

class Limits : public ShellTest {
 protected:
  void expect_refusal(const std::string& arguments, const std::string& file, const std::string& cause) {
    EXPECT_EQ(shell(capped("ckptcheck " + arguments)), 2) << arguments;
    const std::string errors = read_file(scratch / "errors");
    EXPECT_THAT(errors, AllOf(StartsWith("error: " + file), HasSubstr(cause))) << arguments;
    EXPECT_EQ(errors.find('\n'), errors.size() - 1) << errors;
  }

  void inspect_refuses(const std::string& file, const std::string& cause) {
    expect_refusal("inspect " + file, file, cause);
  }

  void all_refuse(const std::string& file, const std::string& cause) {
    for (const char* command : {"inspect {0}", "inspect {0} --verify", "diff {0} {0}", "classify {0} {0}"})
      expect_refusal(fmt::format(fmt::runtime(command), file), file, cause);
  }

  std::string write(const std::string& name, const std::string& content) {
    scratch.write(name, content);
    return name;
  }

  std::string pickle(const std::string& body) { return write("a.pkl", "\x80\4" + body + "."); }

  std::string torch(const std::string& body, std::int64_t storage_bytes = 16) {
    write_zip(scratch / "a.pt", {{"a/data.pkl", bytes_of("\x80\2" + body + ".")},
                                 {"a/data/0", Tensor::zeros(DType::kU8, {storage_bytes})}});
    return "a.pt";
  }

  std::string zip(const std::vector<ZipMember>& members) {
    write_zip_members(scratch / "a.zip", members);
    return "a.zip";
  }

  std::string safetensors(const std::string& header, std::uint64_t data_bytes = 0) {
    fs::resize_file(scratch.write("a.safetensors", packed(U64{header.size()}) + header),
                    8 + header.size() + data_bytes);
    return "a.safetensors";
  }

  std::string gguf(U64 tensors, U64 pairs, const std::string& rest) {
    return write("a.gguf", "GGUF" + packed(U32{3}, tensors, pairs) + rest);
  }
};

TEST_F(Limits, AHugeHeaderIsRefused) {
  fs::resize_file(scratch.write("big.safetensors", packed(U64{2 * kGiB}) + "{\""), 3 * kGiB);
  all_refuse("big.safetensors", "our limit of 100000000 bytes");
  all_refuse(write("a.npy", "\x93NUMPY\2\0"s + packed(U32{2 * kGiB})),
             "byte 8: the header claims 2147483648 bytes; our limit");
  all_refuse(gguf(0, 1, packed(U64{2 * kGiB})), "2147483648 bytes in a string; our limit");
  all_refuse(gguf(0, 1, packed(U64{0}, U32{9}, U32{0}, U64{kGiB})), "values of metadata; our limit");
  all_refuse(gguf(0, UINT64_MAX, ""), "values of metadata; our limit");
  fs::resize_file(scratch.write("long.pkl", "\x80\2\x8b" + packed(U32{2 * kGiB})), 3 * kGiB);
  all_refuse("long.pkl", "too long");
}

TEST_F(Limits, ALineWithoutEndIsRefused) {
  const auto endless = [](std::uint64_t, std::span<std::byte> into) {
    std::memset(into.data(), '1', into.size());
  };
  EXPECT_EQ(error_of([&] { Cursor({"a.pkl", endless, 1024 * kGiB}, 3, "the pickle").line(); }),
            "a.pkl: byte 3: a line of the pickle is longer than 2.0 GiB, which is our limit");
}

TEST_F(Limits, DeepNestingIsRefused) {
  all_refuse(pickle("N" + std::string(100'000, '\x85')), "more than 400 levels");
  all_refuse(pickle("}N" + std::string(100'000, '\x85') + "Ns"), "more than 400 levels");
  all_refuse(safetensors("{\"a\":" + std::string(100'000, '[')), "more than 200 levels");
  all_refuse(gguf(0, 1, packed(U64{0}, U32{9}) + repeated(packed(U32{9}, U64{1}), 1000)),
             "levels of arrays; our limit");
}

TEST_F(Limits, TooManyKeysAreRefusedBeforeTheyAreBuilt) {
  inspect_refuses(zip({deflated("a/data.pkl", repeated("N\x94", kMiB / 2), 8UL * 1024)}),
                  "more than 20000000 instructions");
  inspect_refuses(pickle("(" + std::string(300'000, 'N') + "t" + repeated("2\x86", 10)), "multiply");
  all_refuse(gguf(kGiB, 0, ""), "1073741824 tensors; our limit is 20000000");
  all_refuse(
      write("a.npz", "PK\3\4PK\6\6" + packed(U64{44}, U32{0}, U64{0}, U64{kGiB}, U64{kGiB}, U64{0}, U64{0}) +
                         "PK\6\7" + packed(U32{0}, U64{4}, U32{1}) + "PK\5\6" + std::string(18, '\0')),
      "1073741824 members; our limit is 20000000");
  all_refuse(pickle("}(" + repeated("K\1N", 101) + "u"), "more than 100 values have the key \"1\"");
}

TEST_F(Limits, ALongNameOverManyValuesIsRefused) {
  const std::string name(500'000, 'k');
  all_refuse(write("a.json", "{\"" + name + "\": [" + repeated("0,", 20'000) + "0]}"),
             "keys together are longer than 4.0 GiB");
  all_refuse(pickle("}" + pickled(name) + "(" + repeated("K\1", 20'000) + "ts"), "our limit");
}

TEST_F(Limits, ACycleIsALeafForEveryCommand) {
  torch("}q\1(" + pickled("self") + "h\1" + pickled("w") +
        pickled_tensor("FloatStorage", "0", 4, 0, {4}, {1}) + "u");
  for (const char* command : {"diff a.pt a.pt", "classify a.pt a.pt", "inspect a.pt --verify"})
    EXPECT_EQ(shell(capped("ckptcheck "s + command)), 0) << command;
  EXPECT_THAT(output, HasSubstr("<cycle, 1 up>"));
}

TEST_F(Limits, SharedReferencesThatMultiplyAreRefused) {
  all_refuse(pickle("N" + repeated("2\x86", 64)), "multiply");
  all_refuse(pickle(pickled(std::string(kMiB, 'x')) + repeated("2\x86", 16)), "multiply");
  all_refuse(
      pickle("cm\nC\nq\1(" + std::string(100'000, 'N') + "tq\2}q\3" + repeated("h\1h\2h\3\x92", 100'000)),
      "multiply");
}

TEST_F(Limits, ReferencesThatMultiplyOutOfSightAreRefusedToo) {
  const std::string text = pickled(std::string(4000, 'x'));
  // In a dict's key, and in the arguments of objects.
  inspect_refuses(pickle("}" + text + repeated("2\x86", 64) + "Ns"), "multiply");
  inspect_refuses(pickle("cm\nC\nq\1" + text +
                         repeated("q\2"
                                  "0h\1h\2h\2\x86\x81",
                                  64) +
                         "\x86"),
                  "multiply");
  // Each of these alone would pass.
  inspect_refuses(write("a.pkl", repeated("\x80\4" + text + repeated("2\x86", 14) + ".", 1000)), "multiply");
  // Twelve lists that all hold each other.
  std::string all, knot;
  for (char i = 0; i < 12; ++i) all += {'h', i};
  for (char i = 0; i < 12; ++i) knot = fmt::format("]q{0}0{1}h{0}({2}{3}e0", i, knot, text, all);
  inspect_refuses(pickle(knot + "h\1"), "multiply");
}

TEST_F(Limits, AFewBytesCannotStandForHugeTensors) {
  const auto expanded = [](const Shape& shape) {
    return pickled_tensor("FloatStorage", "0", 4, 0, shape, {0, 0});
  };
  all_refuse(torch(expanded({kMiB, kMiB})), "expands 16 B to 4.0 TiB");
  all_refuse(torch("(" + repeated(expanded({kMiB, 1024}), 1000) + "t"), "to 3.9 TiB; our limit is 64.0 GiB");
  all_refuse(torch(pickled_tensor("ByteStorage", "0", 16 * kMiB, 0, {16 * kMiB}, {1}) + repeated("2\x86", 13),
                   16 * kMiB),
             "to 128.0 GiB; our limit is 64.0 GiB");
}

TEST_F(Limits, ASizeThatOverflowsIsRefused) {
  constexpr std::int64_t kHalf = std::int64_t{1} << 32;
  all_refuse(safetensors(R"({"w":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]}})"),
             "overflows");
  all_refuse(write("a.npy", npy_header("<f4", {kHalf, kHalf})), "is not a size");
  all_refuse(torch(pickled_tensor("FloatStorage", "0", 4, 0, {kHalf, kHalf}, {0, 0})), "does not fit");
  all_refuse(torch(pickled_tensor("FloatStorage", "0", 4, INT64_MAX, {2}, {INT64_MAX})), "does not fit");
  all_refuse(torch(pickled_tensor("FloatStorage", "0", (std::int64_t{1} << 62) + 4, 0, {4}, {1})),
             "but has 16 bytes");
  all_refuse(gguf(1, 0, packed(U64{1}, 'w', U32{2}, kHalf, kHalf, U32{0}, U64{0})), "cannot be F32");
  all_refuse(pickle("\x8e" + packed(UINT64_MAX)), "needs 18446744073709551615 bytes");
}

TEST_F(Limits, AZipBombIsRefused) {
  const Tensor holes = Tensor::zeros(DType::kU8, {128 * kMiB});
  all_refuse(zip({{"a.npy", holes, 100 * kGiB}}), "to 100.0 GiB; our limit is 64.0 GiB");
  all_refuse(zip({{"a.npy", bytes_of("x"), kGiB}}), "claims to hold");

  ZipMember modest = deflated("a.npy", npy_header("|u1", {kMiB}) + std::string(kMiB, '\0'), 2048);
  *modest.inflated_size /= 2048;
  expect_refusal("diff a.zip " + zip({modest}), "a.zip", "decodes to more than");

  // The first member's bytes include the second's.
  std::string overlapping =
      read_file(scratch / zip({{"a.npy", bytes_of("")}, {"b.npy", bytes_of(std::string(4000, 'x'))}}));
  overlapping.replace(overlapping.find("a.npy\1\0"s) + 9, 16, packed(U64{4000}, U64{4000}));
  all_refuse(write("a.zip", overlapping), "overlap");
}

TEST_F(Limits, TransformsThatMultiplyAreRefused) {
  write_safetensors({{std::string(1000, 'w'), Tensor::zeros(DType::kF32, {1})}}, scratch / "a");
  write("rules.toml",
        repeated("[[transforms]]\nsource = '^(w+)$'\ntarget = ['\\1', '\\1']\noperations = ['copy']\n", 64));
  expect_refusal("classify a a --rules rules.toml", "rules.toml:", "multiplies the keys");
}

TEST_F(Limits, ALongListWithinTheLimitsOpens) {
  torch("(" + repeated("M\1\1", is_capped() ? 1'500'000 : 15'000) + "t");
  // The work is real, so only its memory is capped.
  const std::string cap = is_capped() ? "ulimit -v 1048576 && " : "";
  EXPECT_EQ(shell(cap + "ckptcheck diff a.pt a.pt"), 0) << read_file(scratch / "errors");
}

TEST_F(Limits, RunningOutOfMemoryNamesTheFile) {
  const std::string file = pickle("(" + std::string(is_capped() ? 15'000'000 : 15'000, 'N') + "t");
  if (is_capped()) return inspect_refuses(file, "more memory than this process may have");
  EXPECT_EQ(shell("ckptcheck inspect " + file), 0);
}

TEST_F(Limits, AFileThatShrinksWhileItIsReadIsAnError) {
  for (const char* command : {"inspect $f --verify", "diff $f $f", "classify $f $f --values"}) {
    // Reading all of it would take minutes.
    safetensors(R"({"w":{"dtype":"U8","shape":[549755813888],"data_offsets":[0,549755813888]}})", 512 * kGiB);
    EXPECT_EQ(shell(fmt::format(
                  "f=a.safetensors; ckptcheck {} & while read -r _ n </proc/$!/io && ((n < 50000000)); "
                  "do sleep 0.01; done; truncate -s 4096 $f; wait $!",
                  command)),
              2)
        << command;
    EXPECT_THAT(read_file(scratch / "errors"),
                AllOf(StartsWith("error: a.safetensors: byte "), HasSubstr("shrank")));
  }
}

// Two sparse files, which differ in the last element of a tensor above 4 GiB and in a tensor after it.
class LargeFiles : public Limits {
 protected:
  LargeFiles() {
    constexpr std::int64_t kSize = 4 * kGiB + 8;
    const Tensor big{DType::kF32, {kSize / 4}, [](std::uint64_t offset, std::span<std::byte> into) {
                       std::memset(into.data(), 0, into.size());
                       if (offset + into.size() == kSize)
                         std::memcpy(into.last(4).data(), packed(6.F).data(), 4);
                     }};
    write_torch(scratch / "a.pt", {{"big", big}, {"tail", Tensor::from_floats({2}, std::array{3.F, 4.F})}});
    safetensors(fmt::format(R"({{"big":{{"dtype":"F32","shape":[{}],"data_offsets":[0,{}]}},)"
                            R"("tail":{{"dtype":"F32","shape":[2],"data_offsets":[{},{}]}}}})",
                            kSize / 4, kSize, kSize, kSize + 8),
                kSize - 4);
    File::append(scratch / "a.safetensors").write(packed(7.F, 3.F, 5.F));
  }
};

TEST_F(LargeFiles, ValuesBeyondFourGiBAreReadFromTheRightPlace) {
  EXPECT_EQ(shell(capped("ckptcheck diff a.pt a.safetensors --ignore big")), 1);
  EXPECT_THAT(output, HasSubstr("first [1]: 4 -> 5"));
  EXPECT_EQ(shell(capped("ckptcheck classify a.pt a.safetensors")), 0);
  for (const auto& [file, last] : {std::pair{"a.pt", "6"}, {"a.safetensors", "7"}})
    EXPECT_EQ(show_element(*find_tensor(open_tree(scratch / file), "big"), kGiB + 1), last);
}

// Even holes take long to read, so this needs --gtest_also_run_disabled_tests.
TEST_F(LargeFiles, DISABLED_AreComparedAndVerifiedWhole) {
  EXPECT_EQ(shell("ckptcheck diff a.pt a.safetensors"), 1);
  EXPECT_THAT(output, AllOf(HasSubstr("1 of 1073741826"), HasSubstr("first [1073741825]: 6 -> 7")));
  EXPECT_EQ(shell("ckptcheck inspect a.pt --verify"), 0);
  EXPECT_THAT(output, HasSubstr("3 checksums hold"));
}

}  // namespace
}  // namespace ckptcheck
