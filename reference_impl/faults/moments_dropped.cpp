#include "reference_impl/faults/faults.h"

namespace ckptcheck::reference::faults {

// Saves the moments of a newly built optimizer instead of the one that trained.
void moments_dropped(Seams& seams) {
  seams.outgoing = [](Checkpoint& checkpoint) {
    for (auto& [key, leaf] : checkpoint.optimizer) {
      if (!key.starts_with("exp_avg")) continue;
      auto& moment = std::get<Tensor>(leaf);
      moment = Tensor::from_floats(moment.shape, std::vector<float>(moment.elements()));
    }
  };
}

}  // namespace ckptcheck::reference::faults
