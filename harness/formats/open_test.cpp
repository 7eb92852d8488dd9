#include "harness/formats/open.h"

#include <gmock/gmock.h>

#include "harness/formats/safetensors.h"
#include "testing/archive.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Open : public testing::Test {
 protected:
  fs::path copy_of(const fs::path& sample) const {
    fs::path copy = scratch / sample.filename();
    fs::remove_all(copy);
    fs::copy(source_path("fixtures/checkpoints" / sample), copy, fs::copy_options::recursive);
    return copy;
  }

  static std::string refusal(const fs::path& path) {
    return error_of([&] { open_branch(path, {}); });
  }

  fs::path torch_file(const std::string& pickle, const std::string& storage = std::string(16, '\0')) const {
    write_zip(scratch / "a.pt",
              {{"a/data.pkl", bytes_of("\x80\2" + pickle + ".")}, {"a/data/0", bytes_of(storage)}});
    return scratch / "a.pt";
  }

  Tree pickled(const std::string& pickle) const {
    return open_tree(scratch.write("a.pkl", "\x80\2" + pickle + "."));
  }

  Scratch scratch;
};

const Words kOneOfEach{"st_edges/ckpt.safetensors", "pt_views/ckpt.pt",        "old_legacy_module/ckpt.pt",
                       "npy_fortran_be/ckpt.npy",   "npz_compressed/ckpt.npz", "gguf_q8/ckpt.gguf",
                       "more_pickle0/ckpt.pkl",     "more_pickle5/ckpt.pkl"};

TEST_F(Open, FormatsAreKnownByTheirContentUnderAnyName) {
  for (const std::string& sample : kOneOfEach) {
    const fs::path path = copy_of(sample);
    const Words keys = keys_of(open_tree(path));
    for (const char* name : {"plain", "wrong.safetensors", "wrong.pt"}) {
      fs::copy_file(path, scratch / name, fs::copy_options::overwrite_existing);
      EXPECT_EQ(keys_of(open_tree(scratch / name)), keys) << sample << " as " << name;
    }
  }
}

TEST_F(Open, EveryTruncationIsRefusedWithTheFilesName) {
  for (const std::string& sample : kOneOfEach) {
    const fs::path path = copy_of(sample);
    // A GGUF file ends in padding, which holds nothing.
    for (auto size = static_cast<std::int64_t>(fs::file_size(path)) - (path.extension() == ".gguf" ? 32 : 1);
         size >= 0; size -= 1 + size / 40) {
      fs::resize_file(path, size);
      ASSERT_THAT(refusal(path), testing::StartsWith(path.string() + ":")) << sample << " at " << size;
    }
  }
}

TEST_F(Open, ADamagedByteGivesATreeOrAnErrorWithTheFilesName) {
  for (const std::string& sample : kOneOfEach) {
    const fs::path path = copy_of(sample);
    const std::string whole = read_file(path);
    for (std::size_t at = 0; at < whole.size(); at += 7) {
      std::string damaged = whole;
      damaged[at] = static_cast<char>(damaged[at] ^ (1 << (at % 8)));
      write_file(path, damaged);
      const std::string error = error_of([&] {
        for (const auto& [key, leaf] : open_tree(path)) {
          if (const auto* tensor = std::get_if<Tensor>(&leaf)) tensor->stream([](auto) {});
        }
      });
      ASSERT_THAT(error, testing::AnyOf("no error", testing::StartsWith(path.string() + ":")))
          << sample << " at " << at;
    }
  }
}

TEST_F(Open, WhatAFailedDownloadLeavesIsNamedAloneAndInAFolder) {
  const std::vector<std::pair<std::string, std::string>> table{
      {"", "the file is empty"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"},
      {"\n<!DOCTYPE html><title>403</title>", "HTML page"},
      {R"({"error": "Invalid credentials"})", "Invalid credentials"},
      {std::string(5000, '\0'), "zeros"}};
  for (const auto& [content, cause] : table) {
    for (const char* name : {"model.safetensors", "pytorch_model.bin", "optimizer.pt"}) {
      const Scratch folder;
      const fs::path path = folder.write(name, content);
      EXPECT_THAT(refusal(path), AllOf(HasSubstr(path.string()), HasSubstr(cause)));
      EXPECT_EQ(refusal(folder.path()), refusal(path));
    }
  }
  EXPECT_THAT(refusal(scratch.write("notes", "plain \x1b text")),
              HasSubstr(R"(no format that we read, or is corrupt; it starts with "plain \x1b text")"));
  EXPECT_THAT(refusal(scratch / "absent"), HasSubstr("absent: cannot open"));
  EXPECT_THAT(refusal(Scratch().path()), HasSubstr("holds no file"));
}

TEST_F(Open, AFormatThatIsNotReadIsRefusedByName) {
  for (const auto& [member, name] :
       {std::pair{"m/constants.pkl", "TorchScript"}, {"m/archive_format", "torch.export"}}) {
    write_zip(scratch / "m.pt", {{"m/data.pkl", bytes_of("N.")}, {member, bytes_of("x")}});
    EXPECT_THAT(refusal(scratch / "m.pt"), AllOf(HasSubstr(name), HasSubstr("does not read")));
  }
  EXPECT_THAT(refusal(scratch.write("m.onnx", "\x08\x07")), HasSubstr("ONNX"));
  EXPECT_THAT(refusal(scratch.write("m.pkl", "\x80\2cjoblib.numpy_pickle\nNumpyArrayWrapper\n")),
              HasSubstr("joblib"));
  scratch.write("run/7/__0.metadata", "x");
  EXPECT_THAT(refusal(scratch / "run"),
              HasSubstr("7: is a distributed checkpoint with metadata for each rank"));
}

TEST_F(Open, AFolderIgnoresNoFile) {
  scratch.write("state", R"({"step": 3, "a/b": 1, "a": {"b": 2}})");
  scratch.write("lines.json", "{\"step\": 1}\n{\"step\": 2}");
  scratch.write("deep/report.html", "<html>");
  scratch.write("own.raw", "\x80\2 by chance");
  scratch.write("tf_model.onnx", "\x08\x07");
  scratch.write("_SUCCESS", "");
  scratch.write(".git/HEAD", "x");
  const Checkpoint folder = open_checkpoint(scratch.path());
  EXPECT_THAT(keys_of(folder.tree), ElementsAre("_SUCCESS", "deep/report.html", "lines.json", "own.raw",
                                                "state/a/b", "state/a/b~2", "state/step", "tf_model.onnx"));
  EXPECT_TRUE(find_tensor(folder.tree, "own.raw")->opaque);
  EXPECT_THAT(folder.notes, ElementsAre(HasSubstr(".git/")));
  EXPECT_THROW(open_tree(scratch.path()), UnreadFormat);
}

TEST_F(Open, ADamagedFileWithALooseNameIsStillDamaged) {
  const std::vector<std::tuple<const char*, std::string, const char*>> table{
      {"last.ckpt", "\x80\4}(K", "truncated"},
      {"checkpoint.pth.tar", "", "empty"},
      {"optimizer.bin", R"({ "error": "Not found"})", "failed download"},
      {"model.safetensors.index.json", R"({"error": "Not found"})", "weight_map"},
      {"text.npy", "\x93NUMPY\1\0\x33\0{'descr':'<U2','fortran_order':False,'shape':(2,)}\n12345678"s,
       "needs 16 bytes"}};
  for (const auto& [name, content, cause] : table) {
    const Scratch folder;
    folder.write(name, content);
    EXPECT_THAT(refusal(folder.path()), AllOf(HasSubstr(name), HasSubstr(cause)));
  }
}

TEST_F(Open, WhatToolsLeaveBesideACheckpointIsNoError) {
  const fs::path folder = copy_of("hf_sharded_safetensors/ckpt");
  fs::rename(folder / "model-00001-of-00003.safetensors", folder / "model.safetensors");
  for (const char* shard : {"model-00002-of-00003.safetensors", "model-00003-of-00003.safetensors"})
    fs::remove(folder / shard);
  scratch.write("ckpt/._model.safetensors", "\0\5\x16\7\0\2"s);
  scratch.write("ckpt/state.ckpt", R"({"step": 1})");
  fs::create_symlink("gone", folder / "debug.log");
  const Checkpoint checkpoint = open_checkpoint(folder);
  EXPECT_THAT(checkpoint.notes, ElementsAre(HasSubstr("earlier, sharded save")));
  EXPECT_THAT(keys_of(checkpoint.tree),
              testing::IsSupersetOf({"._model.safetensors", "debug.log", "state.ckpt/step"}));
}

TEST_F(Open, OnlyAnAttributeThatMirrorsAnEntryIsLeftOutAndNoStorageIs) {
  const auto with_attribute = [&](const std::string& value) {
    return keys_of(pickled("cm\nEasy\n)\x81U\1aK\1s}U\1a" + value + "sb"));
  };
  EXPECT_THAT(with_attribute("K\1"), ElementsAre("a"));
  EXPECT_THAT(with_attribute("K\2"), ElementsAre("a", "a~2"));
  EXPECT_THAT(keys_of(open_tree(torch_file("N"))), ElementsAre("", "__archive__/data/0"));
}

TEST_F(Open, AHubCacheOfLinksOpensLikeItsFiles) {
  const fs::path blobs = copy_of("hf_sharded_safetensors/ckpt");
  const fs::path snapshot = scratch / "snapshots/main";
  fs::create_directories(snapshot);
  const Words keys = keys_of(open_tree(blobs));
  for (const fs::path& name : files_under(blobs)) {
    const std::string blob = std::to_string(std::hash<std::string>{}(name));
    fs::rename(blobs / name, blobs / blob);
    fs::create_symlink("../../ckpt/" + blob, snapshot / name);
  }
  EXPECT_EQ(keys_of(open_tree(snapshot)), keys);
  EXPECT_THAT(keys_of(open_tree(snapshot / "model.safetensors.index.json")),
              AllOf(Contains("lm_head.weight"), testing::SizeIs(21)));
  fs::remove(fs::canonical(snapshot / "config.json"));
  EXPECT_THAT(refusal(snapshot), AllOf(HasSubstr("config.json: links to"), HasSubstr("which is missing")));
  fs::remove(snapshot / "config.json");
  fs::create_symlink(".", snapshot / "again");
  EXPECT_THAT(refusal(snapshot), HasSubstr("links to a folder above itself"));
}

TEST_F(Open, AMissingShardIsAnErrorWithOrWithoutTheIndex) {
  const fs::path folder = copy_of("hf_sharded_safetensors/ckpt");
  fs::remove(folder / "model-00002-of-00003.safetensors");
  EXPECT_THAT(refusal(folder), HasSubstr("model-00002-of-00003.safetensors: the shard is missing"));
  fs::remove(folder / "model.safetensors.index.json");
  EXPECT_THAT(refusal(folder), HasSubstr("model-00002-of-00003.safetensors: the shard is missing"));
}

TEST_F(Open, AnIndexMustAgreeWithItsShardsAndStayInItsFolder) {
  const Tensor one = Tensor::zeros(DType::kF32, {1});
  fs::create_directories(scratch / "m");
  write_safetensors({{"a", one}, {"b", one}, {"forgotten", one}}, scratch / "m/1.safetensors");
  write_safetensors({{"b", one}}, scratch / "m/2.safetensors");
  write_safetensors({{"b", one}}, scratch / "outside.safetensors");
  const auto with_b_in = [&](const std::string& key, const std::string& file) {
    return scratch
        .write("m/model.safetensors.index.json",
               fmt::format(R"({{"weight_map": {{"a": "1.safetensors", "{}": "{}"}}}})", key, file))
        .parent_path();
  };
  EXPECT_THAT(keys_of(open_tree(with_b_in("b", "2.safetensors"))),
              ElementsAre("1.safetensors/b", "a", "b", "forgotten"));
  EXPECT_THAT(refusal(with_b_in("c", "2.safetensors")), HasSubstr("2.safetensors: has no \"c\""));
  for (const std::string& file : {"../outside.safetensors"s, "x/../../outside.safetensors"s,
                                  (scratch / "outside.safetensors").string()}) {
    EXPECT_THAT(refusal(with_b_in("b", file)),
                AllOf(HasSubstr("index.json: names"), HasSubstr("outside its folder")));
  }
}

TEST_F(Open, AnIncompleteDistributedCheckpointIsRefused) {
  const fs::path folder = copy_of("dcp_2rank/ckpt");
  EXPECT_THAT(refusal(folder / "__0_0.distcp"), HasSubstr("give its folder"));
  fs::resize_file(folder / "__1_0.distcp", 9000);
  EXPECT_THAT(refusal(folder), AllOf(HasSubstr("__1_0.distcp"), HasSubstr("truncated")));
  fs::remove(folder / "__1_0.distcp");
  EXPECT_THAT(refusal(folder), HasSubstr("__1_0.distcp: the shard is missing"));
  fs::remove(folder / ".metadata");
  EXPECT_THAT(refusal(folder), HasSubstr(".metadata: the file is missing"));
}

TEST_F(Open, ADistributedCheckpointOwnsItsEmptyChunksAndClaimsNoCrcThatItLacks) {
  const Checkpoint checkpoint = open_checkpoint(copy_of("more_dcp_no_crc/ckpt"));
  EXPECT_THAT(keys_of(checkpoint.tree), ElementsAre("empty", "w"));
  EXPECT_TRUE(checkpoint.checks.empty());
  EXPECT_FALSE(checkpoint.files.back().has_checksums);
}

TEST_F(Open, APickleIsNeverExecuted) {
  const std::string command = "touch '" + (scratch / "ran").string() + "'";
  const Tree tree =
      pickled("cos\nsystem\nX" + std::string{static_cast<char>(command.size()), 0, 0, 0} + command + "\x85R");
  EXPECT_EQ(show(tree.at("")), "\"os.system(" + command + ")\"");
  EXPECT_FALSE(fs::exists(scratch / "ran"));
}

TEST_F(Open, ObjectsOfTwoClassesDifferEvenWithoutState) {
  EXPECT_EQ(show(pickled("ctorch.nn\nGELU\n)\x81").at("__class__")), "\"torch.nn.GELU\"");
  EXPECT_EQ(show(pickled("(K\1imodule\nOld\n").at("0")), "1");
}

TEST_F(Open, ACycleIsALeafAndMultiplyingReferencesAreRefused) {
  EXPECT_EQ(show(pickled("]q\1]h\1aa").at("0/0")), "\"<cycle, 2 up>\"");
  std::string doubling = "X\xd0\x07\0\0"s + std::string(2000, 'x');
  for (int i = 0; i < 64; ++i) doubling += "2\x86";
  EXPECT_THAT(error_of([&] { pickled(doubling); }), HasSubstr("multiply"));
  EXPECT_THAT(error_of([&] { pickled("N" + std::string(100000, '\x85')); }), HasSubstr("levels deep"));
}

TEST_F(Open, NothingAfterTheFirstObjectIsLost) {
  EXPECT_THAT(keys_of(pickled("K\1.\x80\2K\2")), ElementsAre("0", "1"));
  for (const char* sample : {"npy_fortran_be/ckpt.npy", "old_legacy_module/ckpt.pt", "gguf_q8/ckpt.gguf"}) {
    const fs::path path = copy_of(sample);
    File::append(path).write(std::string(64, 'x'));
    EXPECT_THAT(keys_of(open_tree(path)), Contains("__rest__"));
  }
}

TEST_F(Open, AViewMustLieInsideItsStorage) {
  const auto view = [&](std::int64_t elements, std::int64_t offset, const Shape& shape,
                        const Shape& strides) {
    return refusal(torch_file(pickled_tensor("FloatStorage", "0", elements, offset, shape, strides)));
  };
  EXPECT_EQ(view(4, 1, {2}, {2}), "no error");
  EXPECT_THAT(view(4, 2, {2}, {2}), HasSubstr("does not fit in its storage"));
  EXPECT_THAT(view(4, 3, {2}, {-1}), HasSubstr("does not fit in its storage"));
  EXPECT_THAT(view(4, 0, {5}, {std::int64_t{1} << 62}), HasSubstr("does not fit in its storage"));
  EXPECT_THAT(view(5, 0, {2}, {1}), HasSubstr("should be F32[5], but has 16 bytes"));
  EXPECT_THAT(view(4, 0, {1 << 20, 1 << 20}, {0, 0}), HasSubstr("expands 16 B to 4.0 TiB"));
  EXPECT_THAT(refusal(torch_file(pickled_tensor("FloatStorage", "7", 4, 0, {4}, {1}))),
              HasSubstr("no member \"a/data/7\""));
}

TEST_F(Open, OpeningReadsNoTensor) {
  write_torch(scratch / "a.pt", {{"w", Tensor::zeros(DType::kF32, {1 << 20})}});
  const Region file = Region::of_file(scratch / "a.pt");
  std::uint64_t read = 0;
  const auto counting = [&](std::uint64_t offset, std::span<std::byte> into) {
    read += into.size();
    file.read(offset, into);
  };
  EXPECT_EQ(show(read_archive({"a.pt", counting, file.size}).tree.at("w")), "F32[1048576]");
  EXPECT_LT(read, 100'000);
}

TEST_F(Open, ASubtreeIsJoinedByASlashOrADot) {
  const auto keys = [](const char* sample, const char* key) {
    return keys_of(open_branch(source_path("fixtures/checkpoints") / sample, key).tree);
  };
  EXPECT_THAT(keys("pt_training/ckpt.pt", "model/"), Contains("embed.weight"));
  EXPECT_THAT(keys("dcp_1rank/ckpt", "model"), AllOf(Contains("blocks.0.attn.bias"), Not(Contains("step"))));
  EXPECT_THAT(keys("hf_trainer/ckpt", "model"),
              AllOf(Contains("norm.weight"), Not(Contains(HasSubstr("safetensors")))));
  EXPECT_THAT(keys("hf_trainer/ckpt", "model.safetensors"), Contains("model.norm.weight"));
  EXPECT_THAT(keys_of(open_branch(scratch.write("a.json", R"({"m": {"w": 1}, "m.ema": 2})"), "m").tree),
              ElementsAre("ema", "w"));
  EXPECT_THAT(error_of([&] { keys("pt_training/ckpt.pt", "modle"); }), HasSubstr("did you mean \"model\"?"));
}

}  // namespace
}  // namespace ckptcheck
