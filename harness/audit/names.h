#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What the name of a file or a folder says about a checkpoint.
namespace ckptcheck::audit {

// How sure a name makes it that this is a checkpoint: data_3.pt, resnet_epoch3.pt, ckpt_3.pt.
enum class Likelihood { kDoubtful, kLikely, kSure };

// What a file is named after, in the order in which one stands for the files of a save.
enum class Role { kWhole, kModel, kUnnamed, kEma, kState, kTrainingState };

struct Name {
  std::string series;  // the same for each save of one kind: "epoch # step # .ckpt"
  std::string save;    // the same for each file of one save, such as model_5.pt and optim_5_rank0.pt
  std::string words;   // those that are the script's own choice, such as a model's or a setting's name
  std::optional<std::int64_t> step, epoch;  // if a word says so
  std::vector<std::int64_t> numbers;        // all that may count, the most significant first
  std::int64_t version = 0;                 // Lightning's -v1
  Role role = Role::kUnnamed;
  Likelihood likelihood = Likelihood::kDoubtful;
  bool has_rank = false;
  bool is_counted = false;  // a number follows a word such as step or checkpoint
  bool is_tagged = false;   // last, best, final
  bool is_temporary = false;
};

Name parse_name(std::string_view name, bool is_folder);

// The name without the marks of an unfinished save: tmp-checkpoint-5 and last.pt.tmp give checkpoint-5 and
// last.pt.
std::string without_temporary_marks(std::string_view name);

// A path inside a checkpoint, with # for the numbers that change from save to save.
std::string without_numbers_of(const Name& save, std::string_view path);

}  // namespace ckptcheck::audit
