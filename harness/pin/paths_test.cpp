#include "harness/pin/paths.h"

#include <gmock/gmock.h>

#include "harness/formats/open.h"
#include "harness/formats/rewrite.h"
#include "testing/archive.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

Folders old_folders() { return {"/proj/a b/out", "/proj/a b"}; }

std::string moved(const std::string& text) {
  return with_folders(with_placeholders(text, old_folders()), {"/new/é/o", "/p"});
}

TEST(PinnedPaths, TheOutputFolderAndTheProjectFollowThePin) {
  EXPECT_EQ(moved("/proj/a b/out/best.pt"), "/new/é/o/best.pt");
  EXPECT_EQ(moved("saved to /proj/a b/out."), "saved to /new/é/o.");
  EXPECT_EQ(moved("--data=/proj/a b/outer,file:///proj/a b"), "--data=/p/outer,file:///p");
}

TEST(PinnedPaths, OfAnyOtherRealPathOnlyTheNameIsLeft) {
  EXPECT_EQ(moved("'/usr/bin/env' '/usr/bin'"), "'{ckptcheck:elsewhere}/env' '{ckptcheck:elsewhere}/bin'");
  EXPECT_EQ(moved("cc -I/usr/include"), "cc -I{ckptcheck:elsewhere}/include");
  EXPECT_EQ(moved("/lustre/team/cache /tmp/not-made/yet"),
            "{ckptcheck:elsewhere}/cache {ckptcheck:elsewhere}/yet");
}

TEST(PinnedPaths, WhatOnlyLooksLikeAPathStays) {
  for (const char* text :
       {"/", "</s>", "/usr", "a/usr/bin", "https://x.org/usr/bin", "/no/such", "/dev/null", "./usr/bin"})
    EXPECT_EQ(moved(text), text);
}

class MovedFiles : public testing::Test {
 protected:
  Tree moved_file(const std::string& name, const std::string& bytes) {
    scratch.write(name, with_strings_edited(name, bytes, moved));
    return open_checkpoint(scratch / name).tree;
  }
  static std::string text_at(const Tree& tree, const std::string& key) {
    return *std::get<Value>(tree.at(key)).as<std::string>();
  }

  Scratch scratch;
};

TEST_F(MovedFiles, JsonKeepsItsSpellingButForTheStringsThatChange) {
  EXPECT_EQ(with_strings_edited("a.json", R"({"a":  1.50, "b": "\u00e9", "c": "\/proj\/a b\/out"})", moved),
            R"({"a":  1.50, "b": "\u00e9", "c": "/new/é/o"})");
}

TEST_F(MovedFiles, APickledPathChangesAndItsSharedPartsDoNot) {
  // {"path": PosixPath("/", "proj", "a b", "out"), "name": "out"}, where the last string comes from the memo.
  const std::string pickle = "\x80\2}(" + pickled("path") + "cpathlib\nPosixPath\n(" + pickled("/") +
                             pickled("proj") + pickled("a b") + pickled("out") + "q\7tR" + pickled("name") +
                             "h\7u.";
  const Tree tree = moved_file("a.pkl", pickle);
  EXPECT_EQ(fs::path(text_at(tree, "path")) / "", "/new/é/o/");
  EXPECT_EQ(text_at(tree, "name"), "out");
}

TEST_F(MovedFiles, ATorchFileKeepsItsTensorsAndItsChecksumsHold) {
  const std::string pickle = "\x80\2}(" + pickled("out") + pickled("/proj/a b/out") + pickled("w") +
                             pickled_tensor("FloatStorage", "0", 2, 0, {2}, {1}) + "u.";
  write_zip(scratch / "old.pt",
            {{"a/data.pkl", bytes_of(pickle)}, {"a/data/0", bytes_of(packed(1.5F, -2.F))}});
  const Tree tree = moved_file("new.pt", read_file(scratch / "old.pt"));
  EXPECT_EQ(text_at(tree, "out"), "/new/é/o");
  EXPECT_THAT(find_tensor(tree, "w")->numbers(), testing::ElementsAre(1.5, -2));
  const Checkpoint opened = open_checkpoint(scratch / "new.pt");
  ASSERT_EQ(opened.checks.size(), 2);
  for (const IntegrityCheck& check : opened.checks) EXPECT_NO_THROW(check.run());
}

TEST_F(MovedFiles, AnArrayOfStringsGrowsToHoldALongerPath) {
  const auto edit = [](const std::string& text) { return text + "yz"; };
  scratch.write("a.npy", with_strings_edited("a.npy", npy_header("<U1", {2}) + packed(U'a', U'b'), edit));
  const std::vector<std::byte> bytes = find_tensor(open_checkpoint(scratch / "a.npy").tree, "")->bytes();
  EXPECT_EQ(bytes, bytes_of(packed(U'a', U'y', U'z', U'b', U'y', U'z')).bytes());
}

TEST_F(MovedFiles, EveryRealCheckpointWithNoPathKeepsItsBytesAndStillOpensWithOne) {
  const fs::path folder = source_path("fixtures/checkpoints");
  int edited = 0;
  for (const fs::path& file : files_under(folder)) {
    if (!contains({".pt", ".pth", ".ckpt", ".pkl", ".npz", ".safetensors"}, file.extension().string()))
      continue;
    Checkpoint original;
    try {
      original = open_checkpoint(folder / file);
    } catch (const Error&) {
      continue;
    }
    const std::string bytes = read_file(folder / file);
    EXPECT_EQ(with_strings_edited(file.string(), bytes, [](const std::string& text) { return text; }), bytes)
        << file;
    const std::string longer = with_strings_edited(file.string(), bytes, [](const std::string& text) {
      return text.ends_with("weight") ? text + "-of-a-longer-name" : text;
    });
    scratch.write(file.filename(), longer);
    EXPECT_EQ(open_checkpoint(scratch / file.filename()).tree.size(), original.tree.size()) << file;
    edited += longer != bytes ? 1 : 0;
  }
  EXPECT_GE(edited, 10);
}

TEST_F(MovedFiles, TheDataOfADistributedCheckpointKeepsItsBytes) {
  const std::string bytes = read_file(source_path("fixtures/checkpoints/dcp_2rank/ckpt/__0_0.distcp"));
  EXPECT_EQ(
      with_strings_edited("last/__0_0.distcp", bytes, [](const std::string& text) { return text + "x"; }),
      bytes);
}

}  // namespace
}  // namespace ckptcheck
