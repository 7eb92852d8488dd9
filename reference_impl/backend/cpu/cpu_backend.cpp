#include "reference_impl/backend/cpu/cpu_backend.h"

#include <algorithm>
#include <new>
#include <vector>

#include "harness/tree/error.h"
#include "reference_impl/backend/cpu/kernels.h"

namespace ckptcheck::reference {
namespace {

// One alignment for every buffer, since a vector kernel's order of summation may depend on it.
constexpr std::align_val_t kAlignment{64};

struct CpuRecording final : Recording {
  void replay() override {
    for (const Op& op : ops) cpu::execute(op);
  }
  std::size_t operations() const override { return ops.size(); }

  std::vector<Op> ops;
};

class CpuBackend final : public Backend {
 public:
  std::string name() const override { return "cpu"; }

  void* allocate(std::size_t bytes) override {
    refuse_while_recording();
    void* memory = ::operator new(bytes, kAlignment, std::nothrow);
    if (memory == nullptr) throw Error("out of memory: cannot allocate {} MiB more", bytes >> 20U);
    return memory;
  }
  void release(void* memory) noexcept override { ::operator delete(memory, kAlignment); }

  void upload(void* to, std::span<const std::byte> from) override {
    refuse_while_recording();
    std::copy(from.begin(), from.end(), static_cast<std::byte*>(to));
  }
  void download(std::span<std::byte> to, const void* from) override {
    refuse_while_recording();
    std::copy_n(static_cast<const std::byte*>(from), to.size(), to.begin());
  }

  void run(const Op& op) override {
    if (recording_) {
      recording_->ops.push_back(op);
    } else {
      cpu::execute(op);
    }
  }

  std::unique_ptr<Recording> record(const std::function<void()>& issue) override {
    refuse_while_recording();
    recording_ = std::make_unique<CpuRecording>();
    try {
      issue();
    } catch (...) {
      recording_.reset();
      throw;
    }
    return std::move(recording_);
  }

 private:
  void refuse_while_recording() const {
    if (recording_) throw Error("only operations can be recorded; a replay would leave this call out");
  }

  std::unique_ptr<CpuRecording> recording_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const BackendOptions& options) {
  if (options.tf32) throw Error("--tf32 needs the CUDA backend");
  cpu::use_one_thread();
  return std::make_unique<CpuBackend>();
}

}  // namespace ckptcheck::reference
