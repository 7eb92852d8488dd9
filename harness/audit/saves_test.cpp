#include "harness/audit/saves.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>

#include "harness/audit/scan.h"
#include "harness/formats/crc.h"
#include "harness/tree/recode.h"
#include "testing/scratch.h"

namespace ckptcheck::audit {
namespace {

using testing::UnorderedElementsAre;

// Each save's path, and after a + the number of its files if it has several among others.
Words saves_among(const Words& files) {
  const Scratch scratch;
  for (const std::string& file : files) scratch.write(file, "x");
  Words found;
  for (const Save& save : find_saves(scratch.path()).saves)
    found.push_back(save.path.lexically_relative(scratch.path()).string() +
                    (save.members.empty() ? "" : fmt::format("+{}", save.members.size())));
  return found;
}

TEST(Names, SavesOfOneKindShareASeries) {
  const auto series = [](const char* name) { return parse_name(name, false).series; };
  EXPECT_EQ(series("epoch=3-step=40-v1.ckpt"), series("epoch=10-step=110.ckpt"));
  EXPECT_EQ(series("epoch=3-val_loss=0.25.ckpt"), series("epoch=4-val_loss=0.20.ckpt"));
  EXPECT_NE(series("lr0.1_step5.pt"), series("lr0.01_step5.pt"));
  EXPECT_NE(series("seed_1_epoch_5.pt"), series("seed_2_epoch_5.pt"));
  EXPECT_NE(series("resnet18_5.pt"), series("resnet50_5.pt"));
}

TEST(Names, OnlyAWordMakesANumberAStep) {
  const Name name = parse_name("epoch=3-step=40-v1.ckpt", false);
  EXPECT_EQ(std::tuple(name.epoch, name.step, name.version), std::tuple(3, 40, 1));
  EXPECT_EQ(parse_name("checkpoint_2", true).step, std::nullopt);
  EXPECT_EQ(parse_name("500_steps.pt", false).step, 500);
}

TEST(Names, AnUnfinishedSaveIsKnownByItsMarks) {
  for (const char* name : {"tmp-checkpoint-5", "last.pt.tmp", "last.tmp.pt", "ckpt_5.pt.tmp.123",
                           ".last.pt.a1B2c3", "step-5.partial"})
    EXPECT_TRUE(parse_name(name, false).is_temporary) << name;
  for (const char* name : {"template_5.pt", "model_temp0.7_step5.pt", "ckpt_part1.pt"})
    EXPECT_FALSE(parse_name(name, false).is_temporary) << name;
}

TEST(Saves, TheFilesOfOneSaveAreOneCheckpoint) {
  EXPECT_THAT(saves_among({"model_5.pt", "optim_5.pt", "meta_5.json", "model_10.pt", "optim_15.pt", "best.pt",
                           "train.bin", "notes.json"}),
              UnorderedElementsAre("model_5.pt+3", "model_10.pt", "optim_15.pt", "best.pt"));
  EXPECT_THAT(saves_among({"ckpt_5_rank0.pt", "ckpt_5_rank1.pt"}), UnorderedElementsAre("ckpt_5_rank0.pt+2"));
  EXPECT_THAT(saves_among({"ckpt_5.pt", "model_5.pt"}), UnorderedElementsAre("ckpt_5.pt", "model_5.pt"));
}

TEST(Saves, TrainersExportLiesAmongItsCheckpoints) {
  EXPECT_THAT(
      saves_among({"model.safetensors", "config.json", "training_args.bin", "checkpoint-5/model.safetensors",
                   "checkpoint-5/global_step5/mp_rank_00_model_states.pt", "wandb/last.pt"}),
      UnorderedElementsAre(".+3", "checkpoint-5"));
}

TEST(Saves, AFolderOfSavesIsNoSave) {
  EXPECT_THAT(saves_among({"best/epoch=1.ckpt", "epochs_10/last.pt", "7/ckpt_1.pt", "epoch_3/sample.png"}),
              UnorderedElementsAre("best/epoch=1.ckpt", "epochs_10/last.pt", "7/ckpt_1.pt"));
}

TEST(Scan, SumsTheSquaresOfEachTypeAndShowsOneValueThatIsNotFinite) {
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kF16, DType::kF64}) {
    std::vector<float> values(100'003, -0.5F);
    const auto squares = [&] {
      const Tensor tensor = cast(Tensor::from_floats({std::ssize(values)}, values), dtype);
      return scan_tensors({{&tensor, false}}, {})[0].squares;
    };
    EXPECT_EQ(squares(), 100'003 * 0.25) << name_of(dtype);
    values[70'001] = INFINITY;
    EXPECT_FALSE(std::isfinite(squares())) << name_of(dtype);
  }
}

TEST(Crc, IsTheSameHoweverTheBytesAreRead) {
  std::string text;
  for (int i = 0; i < 1000; ++i) text += "123456789";
  constexpr std::uint32_t kOfPythonsZlib = 0x407589cf;
  EXPECT_EQ(crc32_of(std::as_bytes(std::span(text))), kOfPythonsZlib);

  const CrcsWhileReading one_pass;
  Region member = Region::of_text("member", text);
  std::size_t bytes_read = 0;
  member.read = [&, read = member.read](std::uint64_t offset, std::span<std::byte> into) {
    bytes_read += into.size();
    read(offset, into);
  };
  const auto crc = watch_crc(member);
  for (const std::uint64_t offset : {3000, 1000, 7000, 2000}) member.text(offset, 1000, "");
  member.text(1500, 1000, "");
  EXPECT_EQ(crc(), kOfPythonsZlib);
  EXPECT_EQ(bytes_read, text.size() + 1000);
}

}  // namespace
}  // namespace ckptcheck::audit
