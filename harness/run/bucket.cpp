#include "harness/run/bucket.h"

#include <algorithm>
#include <chrono>

#include "harness/formats/disk.h"
#include "harness/formats/store.h"

namespace ckptcheck {

using Kind = crash::ObjectChange::Kind;

Bucket::Bucket(s3::Scratch& scratch, const RunResult& run, const CheckpointPattern& pattern)
    : scratch_(scratch),
      run_(run),
      folder_(run.live / kObjectFolder),
      staging_(run.folder / "objects"),
      mirror_(scratch, folder_, staging_ / "download") {
  fs::create_directories(staging_);
  scratch_.clear(run_.request.case_folder);
  const std::optional<Saved> newest =
      pattern.find(run.live).size() > 1 ? pattern.newest(run.live) : std::nullopt;
  mirror_.push(newest ? std::optional(run.live / newest->relative) : std::nullopt);
}

Bucket::~Bucket() {
  proxy_.reset();
  discard_folder(staging_);
  try {
    scratch_.clear(run_.request.case_folder);
  } catch (const StoreFailure&) {  // NOLINT(bugprone-empty-catch): the workspace tries again, and tells
  }
}

void Bucket::fill(Placeholders& values) const {
  const s3::Address own = scratch_.address_of(folder_);
  values.insert({{"s3", own.text()}, {"s3_bucket", own.bucket}, {"s3_prefix", own.key}});
  if (!values.contains("checkpoint")) return;
  values["s3_key"] = scratch_.address_of(values.at("checkpoint")).key;
  for (const char* name : {"checkpoint", "checkpoint_folder", "run_folder"})
    values[name] = scratch_.address_of(values[name]).text();
}

void Bucket::record(Environment& environment) {
  proxy_.emplace(scratch_.settings(), s3::Proxy::Observer{[this](std::int64_t time, std::size_t connections) {
                                                            note_changes(time, connections);
                                                          },
                                                          [this] { return admit_request(); }});
  for (const auto& [name, value] : proxy_->variables()) environment[name] = value;
  // The client is to behave as it does once its own retries are spent.
  if (run_.request.injection.is_of_requests()) environment["AWS_MAX_ATTEMPTS"] = "1";
}

bool Bucket::admit_request() {
  const crash::Injection& injection = run_.request.injection;
  ++requests_;
  if (!injection.is_of_requests() || requests_ < injection.number) return true;
  if (requests_ > injection.number) return injection.kind == crash::Injection::Kind::kLostRequest;
  const auto now = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch());
  changes_.push_back({Kind::kFailedRequest, now.count(), requests_, kObjectFolder});
  return false;
}

// The changes of one look were under way together, so they could have come in any order.
void Bucket::note_changes(std::int64_t time, std::size_t connections) {
  const std::vector<s3::Change> changes = mirror_.pull();
  const auto puts = std::ranges::count(changes, false, &s3::Change::is_deletion);
  if (std::cmp_greater(puts, connections) || (!changes.empty() && connections == 0))
    changes_.push_back({Kind::kUnobserved, time});
  for (const auto& [name, is_deletion, metadata] : changes) {
    const fs::path content = staging_ / std::to_string(changes_.size());
    if (!is_deletion && !fs::exists(folder_ / name)) continue;
    if (!is_deletion) link_tree(folder_ / name, content);
    changes_.push_back({is_deletion ? Kind::kDelete : Kind::kPut, time, requests_,
                        fs::path(kObjectFolder) / name, content, metadata});
  }
}

void Bucket::refresh() { proxy_ ? proxy_->look() : void(mirror_.pull()); }

void Bucket::finish() {
  if (proxy_) proxy_->stop();
  refresh();
  if (proxy_ && fs::exists(run_.recording()))
    crash::add_object_changes(run_.recording(), kObjectFolder, changes_);
}

}  // namespace ckptcheck
