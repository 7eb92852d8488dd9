#pragma once

#include "harness/crash/object_changes.h"
#include "harness/launch/probe.h"
#include "harness/run/run_result.h"
#include "harness/s3/proxy.h"
#include "harness/s3/scratch.h"

namespace ckptcheck {

// The objects of one run of a trainer that saves to S3. A folder in the run's output folder mirrors them, so
// all that follows the run sees only files. The objects exist while this does.
class Bucket {
 public:
  // Uploads what the run is to find.
  Bucket(s3::Scratch& scratch, const RunResult& run, const CheckpointPattern& pattern);
  Bucket(const Bucket&) = delete;
  Bucket& operator=(const Bucket&) = delete;
  ~Bucket();

  // Adds its own placeholders, and turns the paths of checkpoints into addresses.
  void fill(Placeholders& values) const;
  // For a run that is recorded: sends its requests through a proxy, which also makes the injected ones fail.
  void record(Environment& environment);

  // Brings the mirror up to date.
  void refresh();
  // Once the run is over.
  void finish();

 private:
  void note_changes(std::int64_t time, std::size_t connections);
  bool admit_request();

  s3::Scratch& scratch_;
  const RunResult& run_;
  fs::path folder_, staging_;
  s3::Mirror mirror_;
  std::vector<crash::ObjectChange> changes_;
  std::uint64_t requests_ = 0;
  std::optional<s3::Proxy> proxy_;
};

}  // namespace ckptcheck
