#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "harness/tree/tensor.h"
#include "reference_impl/backend/backend.h"

namespace ckptcheck::reference {

// An array in a backend's memory. Its address never changes, so recordings may hold it.
template <typename T>
class Buffer {
 public:
  Buffer(Backend& backend, std::int64_t count)
      : count_(count), memory_(static_cast<T*>(backend.allocate(count * sizeof(T))), Release{&backend}) {}

  Buffer(Backend& backend, const std::vector<T>& values)
      : Buffer(backend, static_cast<std::int64_t>(values.size())) {
    write(values);
  }

  T* get() const { return memory_.get(); }
  std::int64_t count() const { return count_; }
  Backend& backend() const { return *memory_.get_deleter().backend; }

  void write(std::span<const T> values, std::int64_t first = 0) const {
    backend().upload(get() + first, std::as_bytes(values));
  }

  std::vector<T> read() const {
    std::vector<T> values(count_);
    backend().download(std::as_writable_bytes(std::span(values)), get());
    return values;
  }

 private:
  struct Release {
    Backend* backend;
    void operator()(T* memory) const { backend->release(memory); }
  };

  std::int64_t count_;
  std::unique_ptr<T, Release> memory_;
};

using Floats = Buffer<float>;

// Reads the buffer as it is at the time of each read. The buffer must outlive the tensor.
Tensor live_tensor(const Floats& buffer, Shape shape);

// From a floating-point tensor to a buffer of the same size.
struct Copy {
  Tensor from;
  const Floats* to;
};

// F32 is copied bit for bit. The copies run in any order, and from several threads where the backend allows.
void copy_tensors(const std::vector<Copy>& copies);

}  // namespace ckptcheck::reference
