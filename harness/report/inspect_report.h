#pragma once

#include "harness/adapter/recognise.h"
#include "harness/inspect/digest.h"
#include "harness/inspect/subclasses.h"
#include "harness/inspect/survey.h"
#include "harness/inspect/verify.h"

namespace ckptcheck {

struct Inspection {
  std::string path;
  Checkpoint checkpoint;
  Survey survey;
  Digests digests;  // empty unless they were asked for
  std::optional<Verification> verification;
  Words credentials;  // the keys that hold one
  std::vector<peft::AdapterOrigin> adapters;
  std::map<std::string, Subclass> subclasses;  // by key; their attributes are not in the checkpoint's tree

  Status status() const { return verification ? status_of(verification->findings) : Status::kPass; }
};

Value json_of(const Inspection& inspection);
std::string text_of(const Inspection& inspection, bool unfolded, bool colour);

}  // namespace ckptcheck
