#include "harness/record/writer.h"

#include "harness/formats/hash.h"
#include "harness/formats/json.h"

namespace ckptcheck {

TraceWriter::TraceWriter(const fs::path& path, std::string_view backend)
    : file_(path.empty() ? nullptr : new File(File::create(path))) {
  write("header", {{"format", kTraceFormat}, {"version", kTraceVersion}, {"backend", backend}});
}

void TraceWriter::write(std::string_view event, Value::Table fields) {
  if (!is_on()) return;
  fields.insert(fields.begin(), {"event", event});
  file_->write(to_json(std::move(fields)) + "\n");
}

std::string fingerprint(const Tensor& tensor) { return tensor.show() + " " + hash_of(tensor); }

}  // namespace ckptcheck
