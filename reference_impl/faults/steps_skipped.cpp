#include "reference_impl/faults/faults.h"

namespace ckptcheck::reference::faults {

// Takes the planned length for the progress, so a resumed run believes that it has finished.
void steps_skipped(Seams& seams) {
  seams.incoming = [](Incoming& incoming, const Checkpoint& fresh) {
    incoming.checkpoint.state["step"] = fresh.state_node().at("settings").at("total").value();
  };
}

}  // namespace ckptcheck::reference::faults
