#include "reference_impl/backend/cpu/gemm.h"

#include <cblas.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "harness/tree/vectors.h"

// Only the builds of OpenBLAS that hold kernels for several processors have these.
extern "C" {
[[gnu::weak]] void gotoblas_dynamic_quit();
[[gnu::weak]] void gotoblas_dynamic_init();
}

namespace ckptcheck::reference::cpu {
namespace {

// In multiplications. A smaller part is not worth another thread, and a larger one leaves threads idle.
constexpr Index kSmallestPart = Index{1} << 21;
constexpr Index kLargestPart = Index{1} << 28;
// Each tile packs its own copy of the factors, which narrower ones would not repay.
constexpr Index kNarrowestTile = 128;
constexpr Index kVector = 16;

// On a processor that is newer than itself, OpenBLAS falls back to kernels that are four times slower.
void choose_kernels_by_features() {
  constexpr const char* kVariable = "OPENBLAS_CORETYPE";
  const Vectors vectors = widest_vectors();
  if (vectors == Vectors::kBaseline || gotoblas_dynamic_init == nullptr || gotoblas_dynamic_quit == nullptr ||
      std::getenv(kVariable) != nullptr || std::string_view(openblas_get_corename()) != "Prescott")
    return;
  ::setenv(kVariable, vectors == Vectors::kAvx512 ? "SkylakeX" : "Haswell", 1);
  gotoblas_dynamic_quit();
  gotoblas_dynamic_init();
  ::unsetenv(kVariable);
}

Index divided_up(Index count, Index size) { return (count + size - 1) / size; }

struct Tile {
  Index rows, columns;
};

// Halves a side while that pays. It prefers the rows, which is how the other operations are shared too.
Tile tile_of(const Gemm& op) {
  Tile tile{op.m, op.n};
  for (bool alone = op.batch == 1;; alone = false) {
    const bool by_rows = tile.rows >= 2 * kNarrowestTile && 2 * tile.rows >= tile.columns;
    Index& side = by_rows ? tile.rows : tile.columns;
    if (side < 2 * kNarrowestTile ||
        tile.rows * tile.columns * op.k <= (alone ? kSmallestPart : kLargestPart))
      return tile;
    side = divided_up(side, 2 * kVector) * kVector;
  }
}

}  // namespace

void prepare_gemm() {
  choose_kernels_by_features();
  openblas_set_num_threads(1);  // its own threads would make the bits depend on their number
}

void gemm(const Gemm& op, ThreadPool& pool) {
  if (op.m == 0 || op.n == 0) return;
  const Tile tile = tile_of(op);
  const Index across = divided_up(op.n, tile.columns);
  const Index tiles = divided_up(op.m, tile.rows) * across;
  const auto compute = [&](Index part) {
    const Index matrix = part / tiles;
    const Index row = part % tiles / across * tile.rows;
    const Index column = part % across * tile.columns;
    cblas_sgemm(CblasRowMajor, op.transpose_a ? CblasTrans : CblasNoTrans,
                op.transpose_b ? CblasTrans : CblasNoTrans, static_cast<int>(std::min(tile.rows, op.m - row)),
                static_cast<int>(std::min(tile.columns, op.n - column)), op.k, op.alpha,
                op.a + matrix * op.m * op.k + row * (op.transpose_a ? 1 : op.k), op.transpose_a ? op.m : op.k,
                op.b + matrix * op.k * op.n + column * (op.transpose_b ? op.k : 1),
                op.transpose_b ? op.k : op.n, op.beta, op.c + (matrix * op.m + row) * op.n + column, op.n);
  };
  // Its serial builds may lack locks, and those with OpenMP would start threads of their own in each of ours.
  const bool may_share = openblas_get_parallel() == OPENBLAS_THREAD;
  if (may_share && Index{op.batch} * op.m * op.n * op.k > kSmallestPart)
    return pool.share(op.batch * tiles, compute);
  for (Index part = 0; part < op.batch * tiles; ++part) compute(part);
}

}  // namespace ckptcheck::reference::cpu
