#pragma once

#include "harness/judge/judgement.h"
#include "harness/judge/trial.h"

// A resume on another number of ranks, which draw other numbers and add in another order.
namespace ckptcheck {

// The tensors that one of the runs started without. With `must_see_all`, it is also a ground if some could
// not be compared, as when each rank holds a piece.
Grounds not_resharded(const Lineage& runs, std::size_t run, bool must_see_all);

// The learning rates of the first rank, update by update. Empty if they were not observed.
std::optional<Divergences> compare_rates(const Trial& trial, const Tolerance& tolerance);

// Which keys of two files belong to one rank, or count in units of the world size.
class PerRank {
 public:
  PerRank(const Trial& trial, bool rates_agree);

  // `in_actual` and `in_expected` say whether a side has a name, which is a key or a file's path.
  using Has = std::function<bool(const std::string&)>;
  bool is_numbered_by_rank(const std::string& name, const Has& in_actual, const Has& in_expected) const;

  // A count that `may_have_restarted` can be in the ratio of the world sizes by chance.
  std::optional<Ruling> excuse(const std::string& key, const Contents& actual, const Contents& expected,
                               bool may_have_restarted) const;

 private:
  std::int64_t ranks_, usual_ranks_;
  bool rates_agree_;
};

}  // namespace ckptcheck
