#pragma once

#include <functional>
#include <map>

#include "reference_impl/train/seams.h"
#include "reference_impl/train/training.h"

namespace ckptcheck::reference {

// How a file's keys met a model's.
struct LoadReport {
  Words target_keys;
  Words loaded;
  Words missing;
  Words unexpected;
  std::map<std::string, std::string> aliases;  // a key that is not in the file, and the loaded key tied to it
};

enum class LoadScope { kWeights, kEverything };

// Validates the whole checkpoint, and only then writes into the run's existing buffers, so that ties and
// recordings stay valid. `report` is called first, even if the load is then refused.
void load(Training& training, Incoming incoming, LoadScope scope, const Seams& seams,
          const std::function<void(const LoadReport&)>& report);

}  // namespace ckptcheck::reference
