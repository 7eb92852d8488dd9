#include "harness/inspect/resume_files.h"

#include <re2/re2.h>

#include <algorithm>

#include "harness/formats/file.h"
#include "harness/formats/orbax/commit.h"
#include "harness/formats/store.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

class ResumeFiles {
 public:
  ResumeFiles(const Checkpoint& checkpoint, const std::string& name, const FolderContents& folder,
              Findings& findings)
      : checkpoint_(checkpoint), name_(name), folder_(folder), findings_(findings) {}

  // Scripts that only borrow Trainer's file names save an argparse.Namespace.
  void check_trainer() const {
    const Value* arguments = value("training_args.bin/__class__");
    const std::string sign = entry_like({"optimizer.pt", "scheduler.pt", "rng_state*.pth"});
    const bool is_numbered = is_a_checkpoints_name(real_path());
    // A copy in the order of the names comes to its arguments last.
    const bool is_trainers = arguments != nullptr
                                 ? *arguments != Value("argparse.Namespace")
                                 : is_numbered && !sign.empty() && has_the_looks_of_trainers();
    if (!folder_.files.contains("trainer_state.json")) {
      if (is_trainers ? !sign.empty() || is_numbered : is_numbered && is_beside_trainers()) {
        add("is a checkpoint of Trainer's", "trainer_state.json",
            "Trainer writes that file last, and cannot resume without it.", Component::kStep);
      } else if (is_numbered && arguments == nullptr && is_pretrained() && sign == "optimizer.pt" &&
                 entry_like({"scheduler*", "rng*"}).empty() && !has_a_scripts_own_state()) {
        add("may be the start of a checkpoint of Trainer's", "trainer_state.json",
            "A copy that was interrupted looks so, and so does the save of a script with a loop of its own.",
            Component::kStep);
        findings_.back().status = Status::kInconclusive;
      }
      return;
    }
    // The model that is saved when training ends has no such files, and neither has one of save_only_model.
    const Value* only_model = value("training_args.bin/save_only_model");
    const bool saves_all = only_model != nullptr && *only_model == Value(false);
    if (!is_trainers || (sign.empty() && !(is_numbered && saves_all))) return;
    const auto require = [&](const Words& globs, Component component) {
      if (entry_like(globs).empty())
        add("is a checkpoint of Trainer's", globs.front(),
            "Trainer resumes without it, and says little or nothing.", component);
    };
    // DeepSpeed keeps these two in its own folder, and FSDP has other names for the first.
    require({"optimizer.pt", "*optim*", "global_step*"}, Component::kOptimizer);
    require({"scheduler.pt", "global_step*"}, Component::kSchedule);
    require({"rng_state.pth", "rng_state_*.pth"}, Component::kRng);
  }

  // Its second optimizer is optimizer_1.bin, and its first has no number.
  void check_accelerate() const {
    static const RE2 kLater(R"((model|pytorch_model|optimizer|scheduler)_([1-9])(\.bin|\.safetensors))");
    if (entry_like({"random_states_[0-9]*.pkl"}).empty()) return;
    for (const auto& [file, contents] : folder_.files) {
      std::string stem, suffix;
      int number = 0;
      if (!RE2::FullMatch(file, kLater, &stem, &number, &suffix)) continue;
      const std::string earlier =
          number == 1 ? stem + suffix : fmt::format("{}_{}{}", stem, number - 1, suffix);
      if (!folder_.files.contains(earlier))
        add("has " + file, earlier, "Accelerate's load_state needs each of them.", component_of_stem(stem));
    }
  }

  void check_adapter() const {
    const std::string weights = entry_like({"adapter_model.safetensors", "adapter_model.bin"});
    if (!weights.empty() && !folder_.files.contains("adapter_config.json")) {
      add("has " + weights, "adapter_config.json", "PEFT writes that file last, and cannot load without it.",
          Component::kWeights);
    }
  }

  void check_config() const {
    const std::string weights = entry_like({"model.safetensors*", "pytorch_model.bin*"});
    if (!weights.empty() && value("generation_config.json/transformers_version") != nullptr &&
        !folder_.files.contains("config.json"))
      add("has " + weights + " and generation_config.json", "config.json",
          "from_pretrained cannot load without it.", Component::kWeights);
  }

  void check_orbax() const {
    if (!is_uncommitted_orbax_name(last_part_of(name_))) return;
    findings_.push_back({.code = "unfinished_save",
                         .message = fmt::format("{} is an Orbax save that was never committed.", name_),
                         .why = "It is under way, or its process ended first. Orbax passes over it.",
                         .remedy = "Verify a committed step's own folder.",
                         .key = name_});
  }

  void check_keras() const {
    if (value("metadata.json/keras_version") != nullptr && folder_.files.contains("metadata.json") &&
        entry_like({"*.weights.h5", "*.weights.json", "*.weights.npz", "*.keras", "*.safetensors"}).empty())
      add("is a model of Keras's", "model.weights.h5", "Keras writes that file last.", Component::kWeights);
  }

 private:
  static bool is_a_checkpoints_name(const fs::path& folder) {
    static const RE2 kName(R"(checkpoint-\d+)");
    return RE2::FullMatch(folder.filename().string(), kName);
  }

  static Component component_of_stem(const std::string& stem) {
    return stem == "optimizer"   ? Component::kOptimizer
           : stem == "scheduler" ? Component::kSchedule
                                 : Component::kWeights;
  }

  const Value* value(std::string_view key) const {
    return find_value(checkpoint_.tree, join_key(name_, key));
  }

  fs::path real_path() const { return resolved_path(checkpoint_.folder / name_); }

  bool has_the_looks_of_trainers() const {
    return value("trainer_state.json/is_world_process_zero") != nullptr ||
           (value("rng_state.pth/numpy/0") != nullptr &&
            checkpoint_.tree.contains(join_key(name_, "rng_state.pth/cpu")) && is_pretrained() &&
            !has_a_scripts_own_state());
  }

  bool has_a_scripts_own_state() const {
    return !entry_like({"*state*.json", "meta*", "train*", "lr_sched*", "random_states*", "state*"}).empty();
  }

  bool is_pretrained() const {
    return value("config.json/transformers_version") != nullptr ||
           folder_.files.contains("adapter_config.json");
  }

  // A save that was killed early has nothing of Trainer's own yet.
  bool is_beside_trainers() const {
    const std::vector<fs::path> siblings = entries_now(real_path().parent_path());
    return std::any_of(siblings.begin(), siblings.end(), [](const fs::path& other) {
      return is_a_checkpoints_name(other) && is_present(other / "trainer_state.json");
    });
  }

  // The first file or subfolder that matches, or nothing.
  std::string entry_like(const Words& globs) const {
    for (const auto& [file, contents] : folder_.files) {
      if (any_glob_matches(globs, file)) return file;
    }
    for (const std::string& inner : folder_.subfolders) {
      if (any_glob_matches(globs, last_part_of(inner))) return inner;
    }
    return "";
  }

  void add(const std::string& sign, const std::string& missing, const char* why, Component component) const {
    findings_.push_back(
        {.code = "unfinished_save",
         .message = fmt::format("{} {}, but has no {}.", name_.empty() ? "The folder" : name_, sign, missing),
         .why = why,
         .remedy = kKeepTheLastOne,
         .key = join_key(name_, missing),
         .component = component});
  }

  const Checkpoint& checkpoint_;
  const std::string& name_;
  const FolderContents& folder_;
  Findings& findings_;
};

}  // namespace

void find_missing_resume_files(const Checkpoint& checkpoint, const std::string& name,
                               const FolderContents& folder, Findings& findings) {
  const ResumeFiles files(checkpoint, name, folder, findings);
  files.check_trainer();
  files.check_accelerate();
  files.check_adapter();
  files.check_config();
  files.check_orbax();
  files.check_keras();
}

}  // namespace ckptcheck
