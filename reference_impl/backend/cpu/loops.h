#pragma once

#include <algorithm>
#include <array>

#include "harness/tree/vectors.h"
#include "reference_impl/backend/cpu/thread_pool.h"

// How the kernels walk and reduce, in threads and vectors, without their number or width showing in a result.
namespace ckptcheck::reference::cpu {

// Calls `body` with each index. No call may read what another writes.
template <typename Body>
void each(Index count, const Body& body) {
#pragma omp simd
  for (Index i = 0; i < count; ++i) body(i);
}

// Joins the terms in an order that depends on their count alone: in sixteen lanes, and then across those.
template <typename Number, typename Term, typename Join>
Number reduce(Index count, Number neutral, const Term& term, const Join& join) {
  constexpr Index kLanes = 16;
  std::array<Number, kLanes> lanes;
  lanes.fill(neutral);
  Index first = 0;
  const auto add = [&](Index lane) { lanes[lane] = join(lanes[lane], term(first + lane)); };
  for (; first + kLanes <= count; first += kLanes) each(kLanes, add);
  each(count - first, add);
  for (Index half = kLanes / 2; half > 0; half /= 2) {
    for (Index lane = 0; lane < half; ++lane) lanes[lane] = join(lanes[lane], lanes[lane + half]);
  }
  return lanes[0];
}

template <typename Term>
double sum(Index count, const Term& term) {
  return reduce(count, 0.0, term, [](double a, double b) { return a + b; });
}

struct Loops {
  // Fewer elements than this are not worth another thread.
  static constexpr Index kGrain = 1 << 15;

  // Calls `body` with each row, which has about `width` elements. Each thread gets one stretch of them.
  template <typename Body>
  void rows(Index count, Index width, const Body& body) const {
    const Index parts = std::clamp<Index>(std::min(count, count * width / kGrain), 1, pool.size());
    pool.share(parts, [&](Index part) {
      with_vectors(vectors, [&] {
        const Body own = body;  // a local copy, which no store can alias
        const Index end = count * (part + 1) / parts;
        for (Index row = count * part / parts; row < end; ++row) own(row);
      });
    });
  }

  // Calls `body` with the start and the length of each block of `size` elements. The last may be shorter.
  template <typename Body>
  void blocks(Index count, Index size, const Body& body) const {
    rows((count + size - 1) / size, size,
         [=](Index block) { body(block * size, std::min(size, count - block * size)); });
  }

  template <typename Body>
  void elements(Index count, const Body& body) const {
    blocks(count, 1024, [=](Index first, Index length) { each(length, [&](Index i) { body(first + i); }); });
  }

  ThreadPool& pool;
  Vectors vectors;
};

}  // namespace ckptcheck::reference::cpu
