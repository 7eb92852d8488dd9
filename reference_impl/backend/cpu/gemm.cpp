#include "reference_impl/backend/cpu/gemm.h"

#include <cblas.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "harness/tree/text.h"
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

// Halves a side while that pays. OpenBLAS packs both factors for each tile, and rows are preferred there,
// since the other operations are shared by rows too. Panels are packed once for each row of tiles.
Tile tile_of(const Gemm& op, bool by_panels) {
  Tile tile{op.m, op.n};
  for (bool alone = op.batch == 1;; alone = false) {
    const bool is_tall = by_panels ? tile.columns < 2 * kNarrowestTile : 2 * tile.rows >= tile.columns;
    Index& side = tile.rows >= 2 * kNarrowestTile && is_tall ? tile.rows : tile.columns;
    if (side < 2 * kNarrowestTile ||
        tile.rows * tile.columns * op.k <= (alone ? kSmallestPart : kLargestPart))
      return tile;
    side = divided_up(side, 2 * kVector) * kVector;
  }
}

struct Factor {
  const float* first;
  int stride;
  bool is_transposed;

  Factor from(Index row, Index column) const {
    return {first + (is_transposed ? column * stride + row : row * stride + column), stride, is_transposed};
  }
};

struct Size {
  Index rows, columns, depth;
};

struct Product {
  Factor a, b;
  float* c;
  int stride;
  float alpha, beta;

  // The terms from `depth` on are added to what the earlier ones gave.
  Product from(Index row, Index column, Index depth) const {
    return {a.from(row, depth),   b.from(depth, column), c + row * stride + column, stride, alpha,
            depth == 0 ? beta : 1};
  }
};

void multiply(const Product& product, Size size) {
  const auto& [a, b, c, stride, alpha, beta] = product;
  cblas_sgemm(CblasRowMajor, a.is_transposed ? CblasTrans : CblasNoTrans,
              b.is_transposed ? CblasTrans : CblasNoTrans, static_cast<int>(size.rows),
              static_cast<int>(size.columns), static_cast<int>(size.depth), alpha, a.first, a.stride, b.first,
              b.stride, beta, c, stride);
}

// With AVX-512, OpenBLAS has kernels for small products that pack nothing and make no pass of their own over
// c. They reach the processor's peak if b is a panel that stays in the first cache, which saves a sixth of
// the time.
constexpr Index kSmallProduct = 1'000'000;
constexpr Size kPanel{.rows = 120, .columns = 64, .depth = 128};
static_assert(kPanel.rows * kPanel.columns * kPanel.depth <= kSmallProduct);

bool suits_panels(const Gemm& op) {
  static const bool kHasKernels =
      contains({"SkylakeX", "Cooperlake", "SapphireRapids"}, openblas_get_corename());
  // They would read a transposed `a` across its rows, and long rows evict each other.
  return kHasKernels && Index{op.m} * op.n * op.k > kSmallProduct && (!op.transpose_a || op.m < 1024);
}

void multiply_by_panels(const Product& whole, Size size) {
  alignas(64) std::array<float, kPanel.depth * kPanel.columns> panel;
  for (Index column = 0; column < size.columns; column += kPanel.columns) {
    const auto columns = static_cast<int>(std::min(kPanel.columns, size.columns - column));
    for (Index start = 0; start < size.depth; start += kPanel.depth) {
      const auto depth = static_cast<int>(std::min(kPanel.depth, size.depth - start));
      const Factor b = whole.b.from(start, column);
      if (b.is_transposed) {
        cblas_somatcopy(CblasRowMajor, CblasTrans, columns, depth, 1, b.first, b.stride, panel.data(),
                        kPanel.columns);
      } else {
        for (Index row = 0; row < depth; ++row)
          std::copy_n(b.from(row, 0).first, columns, &panel[row * kPanel.columns]);
      }
      for (Index row = 0; row < size.rows; row += kPanel.rows) {
        Product part = whole.from(row, column, start);
        part.b = {panel.data(), kPanel.columns, false};
        multiply(part, {std::min(kPanel.rows, size.rows - row), columns, depth});
      }
    }
  }
}

}  // namespace

void prepare_gemm() {
  choose_kernels_by_features();
  openblas_set_num_threads(1);  // its own threads would make the bits depend on their number
}

void gemm(const Gemm& op, ThreadPool& pool) {
  if (op.m == 0 || op.n == 0) return;
  const bool by_panels = suits_panels(op);
  const Tile tile = tile_of(op, by_panels);
  const Index across = divided_up(op.n, tile.columns);
  const Index tiles = divided_up(op.m, tile.rows) * across;
  const auto compute = [&](Index part) {
    const Index matrix = part / tiles;
    const Index row = part % tiles / across * tile.rows;
    const Index column = part % across * tile.columns;
    const Product product{{op.a + matrix * op.m * op.k, op.transpose_a ? op.m : op.k, op.transpose_a},
                          {op.b + matrix * op.k * op.n, op.transpose_b ? op.k : op.n, op.transpose_b},
                          op.c + matrix * op.m * op.n,
                          op.n,
                          op.alpha,
                          op.beta};
    const Size size{std::min(tile.rows, op.m - row), std::min(tile.columns, op.n - column), op.k};
    (by_panels ? multiply_by_panels : multiply)(product.from(row, column, 0), size);
  };
  // Its serial builds may lack locks, and those with OpenMP would start threads of their own in each of ours.
  const bool may_share = openblas_get_parallel() == OPENBLAS_THREAD;
  if (may_share && Index{op.batch} * op.m * op.n * op.k > kSmallestPart)
    return pool.share(op.batch * tiles, compute);
  for (Index part = 0; part < op.batch * tiles; ++part) compute(part);
}

}  // namespace ckptcheck::reference::cpu
