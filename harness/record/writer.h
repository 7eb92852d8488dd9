#pragma once

#include <memory>
#include <string_view>

#include "harness/formats/file.h"
#include "harness/tree/value.h"

namespace ckptcheck {

inline constexpr const char* kTraceVariable = "CKPTCHECK_TRACE";
inline constexpr std::string_view kTraceFormat = "ckptcheck-trace";
inline constexpr int kTraceVersion = 1;

// Writes the events of docs/formats.md, each in one call, so that a crash keeps the events before it.
class TraceWriter {
 public:
  // Writes the header. With an empty path the writer is off, and drops every event.
  TraceWriter(const fs::path& path, std::string_view backend);

  bool is_on() const { return file_ != nullptr; }
  void write(std::string_view event, Value::Table fields);

 private:
  std::unique_ptr<File> file_;
};

// How the reference shows a tensor in its trace: "F32[3, 4] 0123456789abcdef".
std::string fingerprint(const Tensor& tensor);

}  // namespace ckptcheck
