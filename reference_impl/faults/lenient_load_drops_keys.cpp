#include "reference_impl/faults/faults.h"

namespace ckptcheck::reference::faults {

// Applies an outdated rename to the MLP's keys, and loads leniently so that nobody notices.
void lenient_load_drops_keys(Seams& seams) {
  seams.incoming = [](Incoming& incoming, const Checkpoint& /*fresh*/) {
    constexpr std::string_view kName = ".mlp.";
    Tree renamed;
    for (const auto& [key, leaf] : incoming.checkpoint.weights) {
      std::string name = key;
      if (const auto at = name.find(kName); at != std::string::npos)
        name.replace(at, kName.size(), ".feed_forward.");
      renamed.emplace(name, leaf);
    }
    incoming.checkpoint.weights = renamed;
    incoming.strict = false;
  };
}

}  // namespace ckptcheck::reference::faults
