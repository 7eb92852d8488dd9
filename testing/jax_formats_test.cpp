// The real program on checkpoints of Orbax, Flax and Keras that are changed, damaged or too large. The
// samples themselves are held against their truth in harness/cli/file_commands_test.cpp.

#include <gmock/gmock.h>

#include "harness/cli/shell_test.h"
#include "harness/compare/component.h"
#include "harness/formats/open.h"
#include "harness/formats/zip.h"
#include "testing/archive.h"
#include "testing/caps.h"
#include "testing/ocdbt.h"

namespace ckptcheck {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

class JaxFormats : public ShellTest {
 protected:
  void copy(const std::string& sample, const std::string& name) const {
    fs::remove_all(scratch / name);
    fs::create_directories((scratch / name).parent_path());
    fs::copy(source_path("fixtures/checkpoints/jax_" + sample), scratch / name, fs::copy_options::recursive);
  }

  void edit(const std::string& name, std::string_view from, std::string_view to) const {
    const std::string content = read_file(scratch / name);
    ASSERT_THAT(content, HasSubstr(std::string(from)));
    scratch.write(name, replaced(content, from, to));
  }

  // What stops us from reading every byte of it.
  std::string refusal(const std::string& name) const {
    return error_of([&] {
      for (const auto& [key, leaf] : open_branch(scratch / name, {}).tree) {
        if (const auto* tensor = std::get_if<Tensor>(&leaf)) tensor->stream([](auto) {});
      }
    });
  }

  void expect_quick_refusal(const std::string& name, const std::string& cause) {
    EXPECT_EQ(shell(capped("ckptcheck inspect --verify " + name)), 2) << cause;
    EXPECT_THAT(read_file(scratch / "errors"), AllOf(StartsWith("error: " + name), HasSubstr(cause)));
  }

  std::string zarr(const std::string& shape, const std::string& chunks, const std::string& compressor) const {
    fs::remove_all(scratch / "z");
    scratch.write("z/.zarray", fmt::format(R"({{"shape": {}, "chunks": {}, "compressor": {}, "dtype": "<f4",
                                                "order": "C", "fill_value": null}})",
                                           shape, chunks, compressor));
    return "z";
  }
};

TEST_F(JaxFormats, TheLayoutOfASaveIsNoDifference) {
  copy("orbax_plain/ckpt", "a");
  copy("orbax_plain/ckpt", "b");
  edit("b/_CHECKPOINT_METADATA", "_nsecs\": 1", "_nsecs\": 2");
  scratch.write("b/commit_success.txt", "Checkpoint commit was successful to elsewhere");
  scratch.write("b/_sharding", "{}");
  scratch.write("b/orbax.checkpoint", "");
  EXPECT_EQ(shell("ckptcheck diff a b"), 0) << output;
  fs::copy(scratch / "b/w/0.0", scratch / "b/w/1.1", fs::copy_options::overwrite_existing);
  EXPECT_EQ(shell("ckptcheck diff a b"), 1);
  EXPECT_THAT(output, HasSubstr("first [4, 6]"));
}

TEST_F(JaxFormats, AFileOfTheUsersOwnInsideASaveIsRead) {
  copy("orbax_manager/run/3", "a");
  scratch.write("a/state/notes.json", R"({"a": 1})");
  EXPECT_TRUE(open_tree(scratch / "a").contains("state/notes.json/a"));
}

TEST_F(JaxFormats, EachFileThatOrbaxNeedsIsNamedIfItIsCutShort) {
  int files = 0;
  for (const char* sample : {"orbax_plain/ckpt", "orbax_plain_zarr3/ckpt", "orbax_manager/run/3"}) {
    copy(sample, "a");
    for (const fs::path& file : files_under(scratch / "a")) {
      const std::string name = "a/" + file.string();
      // Orbax restores without these. A process's own index is merged into the one at the top.
      if (name.ends_with(".txt") || name.find("process_") != std::string::npos) continue;
      const std::string whole = read_file(scratch / name);
      for (const std::size_t size : {std::size_t{0}, whole.size() / 2, whole.size() - 1}) {
        scratch.write(name, whole.substr(0, size));
        EXPECT_THAT(refusal("a"), HasSubstr(name)) << size;
      }
      scratch.write(name, whole);
      ++files;
    }
  }
  EXPECT_GT(files, 25);
}

TEST_F(JaxFormats, AMissingPartOfAnOrbaxSaveIsNamed) {
  for (const auto& [sample, part, named] : std::vector<std::array<std::string, 3>>{
           {"orbax_plain/ckpt", "w/1.0", "the chunk w/1.0 is missing"},
           {"orbax_plain/ckpt", "w", "the array w is missing"},
           {"orbax_plain/ckpt", "_strings.json", "a/_strings.json: the file is missing"},
           {"orbax_processes/ckpt", "ocdbt.process_1", "a/ocdbt.process_1/d/"},
           {"orbax_processes/ckpt", "manifest.ocdbt", "a/manifest.ocdbt: the file is missing"},
           {"orbax_processes/ckpt", "_METADATA", "a/_METADATA: the file is missing"},
           {"orbax_manager/run/3", "data", "a/data: the folder is missing"},
           {"orbax_manager/run/3", "data/metadata", "a/data/metadata: the file is missing"}}) {
    copy(sample, "a");
    ASSERT_GT(fs::remove_all(scratch / "a" / part), 0) << part;
    EXPECT_THAT(refusal("a"), AllOf(HasSubstr(named), HasSubstr("missing")));
  }
}

TEST_F(JaxFormats, AnyChangedByteOfAnOcdbtNodeIsRefused) {
  copy("orbax_blosc/ckpt", "a");
  const std::string name = "a/d/" + files_under(scratch / "a/d").at(0).string();
  const std::string whole = read_file(scratch / name);
  for (std::size_t at = 0; at < whole.size(); at += 7) {
    std::string changed = whole;
    changed[at] ^= 1;
    scratch.write(name, changed);
    EXPECT_THAT(refusal("a"), AllOf(HasSubstr(name), HasSubstr("corrupt"))) << at;
  }
}

TEST_F(JaxFormats, ASaveThatWasNeverCommittedIsNamedAndNotResumedFrom) {
  copy("orbax_manager/run", "run");
  fs::rename(scratch / "run/3", scratch / "run/3.orbax-checkpoint-tmp");
  EXPECT_THAT(refusal("run/3.orbax-checkpoint-tmp"), HasSubstr("never committed"));
  EXPECT_EQ(shell("ckptcheck inspect --verify run"), 1);
  EXPECT_THAT(output, HasSubstr("3.orbax-checkpoint-tmp is an Orbax save that was never committed"));
  shell("ckptcheck audit run");
  EXPECT_THAT(output, AllOf(HasSubstr("never committed"), HasSubstr("Resume from run/2")));

  // As on an object store, where a folder cannot be renamed.
  fs::rename(scratch / "run/3.orbax-checkpoint-tmp", scratch / "run/3");
  EXPECT_EQ(shell("ckptcheck audit run --latest"), 0);
  EXPECT_EQ(output, "run/3\n");
  fs::remove(scratch / "run/3/commit_success.txt");
  scratch.write("run/3/_CHECKPOINT_METADATA", R"({"item_handlers": null, "commit_timestamp_nsecs": null})");
  EXPECT_EQ(shell("find run -exec touch -d yesterday {} +; ckptcheck audit run"), 1);
  EXPECT_THAT(output, AllOf(HasSubstr("never committed"), HasSubstr("Resume from run/2")));
}

TEST_F(JaxFormats, AnAuditSeesOptaxsCountGoBack) {
  copy("orbax_manager/run", "run");
  EXPECT_EQ(shell("ckptcheck audit run"), 0) << output;
  copy("orbax_manager/run/2", "run/5");
  EXPECT_EQ(shell("ckptcheck audit run"), 1);
  EXPECT_THAT(output, HasSubstr("opt_state"));
}

TEST_F(JaxFormats, AnAuditFindsTheFilesOfKerasAndFlax) {
  copy("keras_archive/ckpt.keras", "run/epoch_01.keras");
  copy("keras_shards", "shards");
  copy("flax_chunked/checkpoint_7", "flax/checkpoint_7");
  for (const auto& [folder, row] : {std::pair{"run", "epoch_01.keras .* complete"},
                                    {"shards", "ckpt.weights.json .* complete"},
                                    {"flax", "checkpoint_7 .* weights"}}) {
    shell("ckptcheck audit "s + folder);
    EXPECT_THAT(output, AllOf(ContainsRegex(row), Not(HasSubstr("_0000"))));
  }
}

TEST_F(JaxFormats, AFileOfFlaxOrKerasIsRefusedWhereverItIsCut) {
  for (const fs::path sample :
       {"flax_chunked/checkpoint_7", "keras_archive/ckpt.keras", "keras_legacy/ckpt.h5"}) {
    const std::string name = sample.filename();
    copy(sample, name);
    const std::string whole = read_file(scratch / name);
    for (std::size_t size = whole.size() - 1; size > 8; size -= size / 4) {
      scratch.write(name, whole.substr(0, size));
      EXPECT_THAT(refusal(name), AllOf(HasSubstr(name), HasSubstr("corrupt"))) << size;
    }
  }
}

TEST_F(JaxFormats, TwoKerasSavesOfOneModelAreEqualDespiteTheirDatesAndAddresses) {
  copy("keras_archive/ckpt.keras", "a.keras");
  Tree members;
  for (const auto& [name, member] : read_zip(Region::of_file(scratch / "a.keras")).members) {
    const std::string text = member.start(member.size);
    const std::string changed =
        replaced(replaced(text, "id\": 1", "id\": 2"), "saved\": \"2", "saved\": \"3");
    EXPECT_EQ(text != changed, name.ends_with(".json")) << name;
    members[name] = bytes_of(changed);
    scratch.write("a/" + name, text);
    scratch.write("b/" + name, changed);
  }
  write_zip(scratch / "b.keras", members);
  EXPECT_EQ(shell("ckptcheck diff a.keras b.keras && ckptcheck diff a b"), 0) << output;
  members.erase("model.weights.h5");
  write_zip(scratch / "b.keras", members);
  EXPECT_THAT(refusal("b.keras"), HasSubstr("model.weights.h5 is missing"));
}

TEST_F(JaxFormats, AMissingOrSwappedKerasShardIsNamed) {
  copy("keras_shards", "a");
  fs::rename(scratch / "a/ckpt_00001.weights.h5", scratch / "second");
  EXPECT_THAT(refusal("a"), HasSubstr("ckpt_00001.weights.h5: the shard is missing"));
  fs::copy(scratch / "a/ckpt_00000.weights.h5", scratch / "a/ckpt_00001.weights.h5");
  fs::copy(scratch / "second", scratch / "a/ckpt_00000.weights.h5", fs::copy_options::overwrite_existing);
  EXPECT_THAT(refusal("a/ckpt.weights.json"), HasSubstr("although ckpt.weights.json says that it does"));
}

TEST_F(JaxFormats, ClassifyTakesTheWeightsForOtherFrameworksOnlyIfAFolderHasNoOthers) {
  fs::copy(source_path("fixtures/llama-tiny/model"), scratch / "hub");
  copy("flax_chunked/checkpoint_7", "hub/flax_model.msgpack");
  copy("keras_legacy/ckpt.h5", "hub/tf_model.h5");
  EXPECT_EQ(shell("ckptcheck classify hub hub/model.safetensors"), 0) << output;
  EXPECT_THAT(output, HasSubstr("does not read them: flax_model.msgpack, tf_model.h5"));
  fs::remove(scratch / "hub/model.safetensors");
  EXPECT_EQ(shell("ckptcheck classify hub hub"), 0) << output;
  EXPECT_THAT(output, HasSubstr("PASS 33 loaded"));
}

TEST_F(JaxFormats, AnHdf5FileNeverLeadsToAnotherFileOrToAPlugin) {
  for (const auto& [name, cause] : {std::pair{"link.h5", "a link to another file at w"},
                                    {"external.h5", "a dataset that lies in other files at w"},
                                    {"virtual.h5", "a dataset that lies in other files at w"},
                                    {"lzf.h5", "the filter 32000 at w"}})
    EXPECT_THAT(refusal(source_path("fixtures/unread") / name),
                AllOf(HasSubstr(cause), HasSubstr("not read")));
}

TEST_F(JaxFormats, KeysAreLabelledAsTheirLibrariesMeanThem) {
  using enum Component;
  const Tensor floats = Tensor::zeros(DType::kF32, {3}), count = Tensor::zeros(DType::kI32, {});
  const Tensor key = Tensor::zeros(DType::kU32, {2});
  for (const auto& [name, leaf, component] : std::vector<std::tuple<const char*, Leaf, Component>>{
           {"state/params/Dense_0/kernel", floats, kWeights},
           {"state/opt_state/0/mu/Dense_0/bias", floats, kOptimizer},
           {"state/opt_state/1/0/count", count, kOptimizer},
           {"state/opt_state/1/2/count", count, kSchedule},
           {"opt/0/nu/w", floats, kOptimizer},
           {"state/batch_stats/BatchNorm_0/mean", floats, kBuffers},
           {"model/norm/var/value", floats, kBuffers},
           {"model/dropout/rngs/count/value", count, kRng},
           {"state/dropout_key", key, kRng},
           {"params/attention/key", floats, kWeights},
           {"data/metadata/position", Value(3), kData},
           {"config/metadata/lr", Value(3), kOther},
           {"model.weights.h5/layers/random_crop/vars/0", floats, kWeights},
           {"model.weights.h5/layers/batch_normalization_1/vars/2", floats, kBuffers},
           {"model.weights.h5/layers/dropout/seed_generator/vars/0", key, kRng},
           {"model.weights.h5/metrics/mean/vars/0", Tensor::zeros(DType::kF32, {}), kOther},
           {"config.json/compile_config/optimizer/config/use_ema", Value(false), kOther},
           {"optimizer/vars/1", Tensor::zeros(DType::kF32, {}), kSchedule},
           {"optimizer/vars/2", floats, kOptimizer}})
    EXPECT_EQ(component_of(name, leaf), component) << name;
}

TEST_F(JaxFormats, AnArrayOfMoreThanTheMemoryIsStreamed) {
  zarr("[20000, 16384]", "[20000, 8192]", R"({"id": "zstd"})");
  for (const char* chunk : {"z/0.0", "z/0.1"})
    scratch.write(chunk, zstd_run('<', std::uint64_t{20000} * 8192 * 4));
  EXPECT_EQ(shell("TMPDIR=absent; export TMPDIR; " + capped("ckptcheck inspect --verify z")), 0) << output;
}

TEST_F(JaxFormats, WhatLiesBeyondALimitIsRefusedQuickly) {
  expect_quick_refusal(zarr("[100000, 100000]", "[1, 1]", "null"), "1000000 chunks, which is our limit");
  expect_quick_refusal(zarr("[1000000000000]", "[1000000000000]", "null"), "our limit is 64.0 GiB");
  expect_quick_refusal(zarr("[4]", "[0]", "null"), "cannot have chunks of shape [0]");
  expect_quick_refusal(zarr("[4]", "[4]", R"({"id": "pickle"})"), "with the codec pickle");

  write_ocdbt(scratch / "o", ocdbt_node(zstd_run('\0', std::uint64_t{8} << 30U), true), 0, 1);
  expect_quick_refusal("o", "larger than 128.0 MiB, which is our limit");
  // Each key is the one before it and one more letter.
  constexpr std::uint64_t kKeys = 100'000;
  std::string node = "\0\0"s + varint(kKeys);
  for (std::uint64_t i = 1; i < kKeys; ++i) node += varint(i);
  write_ocdbt(scratch / "o", ocdbt_node(node + std::string(kKeys, '\1') + std::string(kKeys, 'a')), 0, kKeys);
  expect_quick_refusal("o", "more than 512.0 MiB, which is our limit");
  write_ocdbt(scratch / "o", ocdbt_node("\0\1\4\0../x\1\1k\1\1\0\0"s), 0, 1);
  expect_quick_refusal("o", "outside its folder");

  scratch.write("a.msgpack", "\x81\xa1k" + std::string(100'000, '\x91'));
  expect_quick_refusal("a.msgpack", "more than 200 deep");
  fs::resize_file(scratch.write("a.msgpack", "\x81\xa1k\xdd\x7f\0\0\0"s), 30'000'000);
  expect_quick_refusal("a.msgpack", "limit");
}

}  // namespace
}  // namespace ckptcheck
