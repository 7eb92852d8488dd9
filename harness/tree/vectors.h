#pragma once

// Vector instructions chosen at run time, so that one build serves every processor.
namespace ckptcheck {

// kBaseline is what the build's own flags allow: SSE2 on x86-64, and NEON on ARM64.
enum class Vectors { kBaseline, kAvx2, kAvx512 };

inline Vectors widest_vectors() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl"))
    return Vectors::kAvx512;
  if (__builtin_cpu_supports("avx2")) return Vectors::kAvx2;
#endif
  return Vectors::kBaseline;
}

#ifdef __x86_64__
template <typename Loop>
[[gnu::target("avx2"), gnu::flatten]] auto with_avx2(const Loop& loop) {
  return loop();
}

template <typename Loop>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl"), gnu::flatten]] auto with_avx512(const Loop& loop) {
  return loop();
}
#endif

// Calls `loop`, which is compiled once for each kind of vectors, with all that it calls.
template <typename Loop>
auto with_vectors([[maybe_unused]] Vectors vectors, const Loop& loop) {
#ifdef __x86_64__
  if (vectors == Vectors::kAvx512) return with_avx512(loop);
  if (vectors == Vectors::kAvx2) return with_avx2(loop);
#endif
  return loop();
}

}  // namespace ckptcheck
