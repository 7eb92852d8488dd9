#pragma once

#include <functional>

#include "harness/tree/load_report.h"
#include "reference_impl/train/seams.h"
#include "reference_impl/train/training.h"

namespace ckptcheck::reference {

enum class LoadScope { kWeights, kEverything };

// Validates the whole checkpoint, and only then writes into the run's existing buffers, so that ties and
// recordings stay valid. `report` is called first, even if the load is then refused.
void load(Training& training, Incoming incoming, LoadScope scope, const Seams& seams,
          const std::function<void(const LoadReport&)>& report);

}  // namespace ckptcheck::reference
