#pragma once

#include <set>

#include "harness/audit/saves.h"

// Telling a save that is being written from one that was abandoned, without touching it.
namespace ckptcheck::audit {

// A save's files at one moment.
struct Listing {
  Words files;  // relative to its folder; empty for a lone file
  std::uint64_t bytes = 0;
  double modified = 0;  // of the newest file, in seconds since 1970
  double touched = 0;   // the same, with its folders
  std::string stamp;    // differs once a file is added, removed, replaced or written to
  std::set<fs::path> real_paths;
  bool exists = false;
};

Listing listing_of(const Save& save);

// The files that the processes of this machine have open for writing, as far as /proc shows them to this
// user.
std::set<fs::path> files_open_for_writing();

// Returns once the save has had the time to show a writer elsewhere. That is at once unless it is fresh.
void wait_until_settled(const Listing& listing);

double seconds_since(double time);

}  // namespace ckptcheck::audit
