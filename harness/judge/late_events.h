#pragma once

#include "harness/judge/culprits.h"

// State that first changes after the last cut, as a rate that is decayed at epoch 150 does. The runs get a
// head start, so that they take that branch before the cut: docs/verdicts.md.
namespace ckptcheck {

struct EventSearch {
  std::int64_t total = 0;
  std::int64_t cut = 0;
  Words known;  // the paths that differ after the case's own resume
  std::function<Found(const Search&)> find_culprits;
};

struct LossAtEvent {
  LateEvent event;
  Impact impact;
  Found found;        // with no culprits if it could not be verified
  Suspects suspects;  // then what the event had changed
};

struct LateEvents {
  std::optional<LossAtEvent> lost;
  std::vector<LateEvent> untested;
  std::map<std::string, LateEvent> harmless;  // by each variable that is lost there, and changes nothing
};

LateEvents cut_after_late_events(const EventSearch& search, const Laboratory& laboratory);

}  // namespace ckptcheck
