#include "reference_impl/faults/faults.h"

namespace ckptcheck::reference::faults {

void not_restored(Seams& seams, const char* field) {
  seams.incoming = [field](Incoming& incoming, const Checkpoint& fresh) {
    incoming.checkpoint.state[field] = *fresh.state.find(field);
  };
}

// Retrains from step 0, and so ends with the right weights.
void resume_ignored(Seams& seams) {
  seams.incoming = [](Incoming& incoming, const Checkpoint& fresh) { incoming.checkpoint = fresh; };
}

}  // namespace ckptcheck::reference::faults
