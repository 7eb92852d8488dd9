#pragma once

#include <string>
#include <vector>

#include "harness/record/writer.h"
#include "reference_impl/train/training.h"

namespace ckptcheck::reference {

// The attribute requests of docs/formats.md.
class AttributeRequests {
 public:
  // An empty path stands for no requests.
  AttributeRequests(const fs::path& file, std::size_t tasks);

  // Carries out the requests whose `when` is this, in order, and writes each answer or error to the trace.
  void answer(std::string_view when, const Tasks& tasks, TraceWriter& trace) const;

 private:
  struct Request {
    std::string id, action, name, when;
    std::size_t task;
    bool on_model;
    Value value;
    Value::List arguments;
  };

  std::vector<Request> requests_;
};

}  // namespace ckptcheck::reference
