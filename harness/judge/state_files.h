#pragma once

#include "harness/judge/file_pairs.h"
#include "harness/judge/idle_generators.h"
#include "harness/judge/launch.h"
#include "harness/judge/noise.h"
#include "harness/judge/noise_bounds.h"
#include "harness/judge/resharding.h"

namespace ckptcheck {

// What the noise in the files is measured with.
struct NoiseBasis {
  Lineage repeats, clocks;
  bool traced = false;
  double loss_noise = 0;     // as a share of the mean loss
  double epsilon = 0x1p-23;  // of the losses
};

// Compares the files that the last run leaves with the control's, since some lost state never moves the loss.
class StateFiles {
 public:
  // Excuses what needs no second control. The arguments must outlive this.
  StateFiles(const Trial& trial, const Policy& policy, bool rates_agree, Judgement& judgement);

  bool differ(const std::set<std::string>& except) const;
  // The keys that differ and hold no weights: the numbers, strings and RNG states of a checkpoint, or of a
  // file that is saved with it or like it.
  std::set<std::string> copies() const;
  // Whether the last checkpoints were compared whole, and why not if they could not be.
  bool has_last_checkpoint() const { return has_last_checkpoint_ && files_.front().unread.empty(); }
  const Grounds& obstacles() const { return obstacles_; }
  // Whether the last checkpoints hold finite floats that moved since the cut, and that nothing has excused.
  // Only then do they show whether training went the same way.
  bool witness_training() const;
  // Whether both runs exported finite weights after their last step, which then show how they ended.
  bool has_final_export() const { return has_final_export_; }
  // The step that they are of, as far as their name or their counters tell.
  std::int64_t saved_step() const { return saved_step_; }

  // Whether another execution of the control ends with the same floating-point tensors.
  bool end_alike(const Record& repeat) const;

  struct Weighed {
    Rulings rulings;
    Grounds lost, noisy;
    Grounds restarted;            // counters that began again from 0, which no other loss would cause
    bool may_be_clocks = false;   // some of what is lost is a number or a string
    bool weights_differ = false;  // in the last checkpoint
  };
  Weighed weigh(const Repeats& repeats, bool training_varies) const;

  struct Discounted {
    std::optional<Noise::Level> level;   // of the last checkpoint
    std::optional<Noise::Excess> doubt;  // the largest gap that is neither noise nor surely more
  };
  // Excuses the tensors and numbers that are within the noise. `weigh` then takes the others for lost.
  Discounted discount_noise(const NoiseBasis& basis);
  // The largest noise that it met in the last checkpoint, as a share of its tensor's norm.
  double noise_by_size() const { return noise_by_size_; }

 private:
  // A learning rate and a loss alone are no model.
  static constexpr int kFewestNumbers = 3;

  struct Compared {
    FilePair pair;
    RunFile::Members except;
    Contents actual, expected;
    std::optional<Contents> at_cut;
    Differences open;
    std::map<std::string, std::vector<TextChange>> changes;  // that remain in each key
    std::set<std::string> unread;                            // keys whose other bytes may hold equal values
    bool is_checkpoint = false;

    std::string name_of(const std::string& key) const;
  };
  struct Witness {
    std::optional<Contents> contents;  // empty if that execution has no such file
    std::map<std::string, Difference> differs;
    std::set<std::string> tables;  // in which it has keys that the control lacks
  };

  struct KeyDistance;
  enum class Fate {
    kWithin,
    kDrowned,
    kDoubtful,
    kBeyond
  };  // kDrowned: its own noise is too large to judge it

  void add(const FilePair& pair);
  bool can_compare(Compared& file, const Contents& actual, const Contents& expected);
  void excuse(Compared& file);
  void note_last_checkpoint(const Compared& file);
  Witness witness_of(const Compared& file, const Record& repeat) const;
  static bool varies(const Compared& file, const Difference& difference,
                     const std::vector<Witness>& witnesses, std::vector<TextChange>& changes);
  Ruling rule_on(const Compared& file, const std::string& key, bool controls_differ,
                 const std::optional<Witness>& other_seed, bool training_varies) const;
  bool has_restarted(const Compared& file, const std::string& key) const;
  std::map<std::string, KeyDistance> distances_in(const Compared& file, const NoiseBasis& basis) const;
  std::optional<Noise::Level> level_of(const Compared& file,
                                       const std::map<std::string, KeyDistance>& distances,
                                       bool traced) const;
  static Fate fate_of_tensor(const Compared& file, const std::string& key, Distance distance,
                             const NoiseBasis& basis, double typical);
  Fate fate_of_number(const Compared& file, const std::string& key, Distance distance,
                      const NoiseBasis& basis, double typical) const;

  const Trial& trial_;
  const Policy& policy_;
  Judgement& judgement_;
  std::optional<PerRank> per_rank_;
  IdleGenerators generators_;
  std::vector<Compared> files_;  // those that still differ, and the last checkpoint
  std::set<std::string> beyond_noise_;
  double noise_by_size_ = 0x1p-23;
  Grounds obstacles_;
  bool has_last_checkpoint_ = false, has_final_export_ = false;
  std::int64_t saved_step_;
  std::map<std::string, int> trained_;  // those floats' keys, and how many each counts for
};

}  // namespace ckptcheck
