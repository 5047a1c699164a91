"""Products and quadratic forms of 16 vectors at once. A panel holds them side by side, one in each column."""

from numba import uint64

from fastens._runtime import Array, inlined, outlined
from fastens.kernels import simd
from fastens.kernels.products import add_four, four_across, load_four, store_four

PANEL = 16


@inlined
def put_column(panel: Array, column: int, vector: Array) -> None:
    """From a padded vector."""
    lane = uint64(column)
    for j in range(0, vector.size, 4):
        panel[uint64(j), lane], panel[uint64(j + 1), lane] = simd.item(vector, j), simd.item(vector, j + 1)
        panel[uint64(j + 2), lane], panel[uint64(j + 3), lane] = simd.item(vector, j + 2), simd.item(vector, j + 3)


@inlined
def _down(matrix: Array, i: int, k: int) -> tuple[float, float, float, float]:
    a, b = simd.item(matrix, (i, k)), simd.item(matrix, (i + 1, k))
    return a, b, simd.item(matrix, (i + 2, k)), simd.item(matrix, (i + 3, k))


@outlined
def symmetric_forms(matrix: Array, panel: Array, out: Array) -> None:
    """xᵀPx for each column x, reading a padded symmetric matrix P up to its diagonal blocks of 4 × 4."""
    zero = simd.two_registers()
    for first in range(0, PANEL, simd.width(zero)):
        total = zero
        for i in range(0, len(matrix), 4):
            sums = zero, zero, zero, zero
            for k in range(i):
                sums = add_four(sums, _down(matrix, i, k), simd.load(zero, panel, (k, first)))
            a, b, c, d = sums
            sums = simd.add(a, a), simd.add(b, b), simd.add(c, c), simd.add(d, d)
            for k in range(i, i + 4):
                sums = add_four(sums, _down(matrix, i, k), simd.load(zero, panel, (k, first)))
            a, b, c, d = load_four(panel, i, first, zero)
            total = simd.multiply_add(sums[1], b, simd.multiply_add(sums[0], a, total))
            total = simd.multiply_add(sums[3], d, simd.multiply_add(sums[2], c, total))
        simd.store(out, first, simd.maximum(total, 0.0))


@outlined
def subtract_squares(weight: float, vector: Array, panel: Array, out: Array) -> None:
    """out −= weight · ⟨vector, x⟩² for each column x, down to 0 at the least."""
    even = odd = zero = simd.splat(0.0, PANEL)
    for k in range(0, vector.size if weight else 0, 2):
        even = simd.multiply_add(simd.item(vector, k), simd.load(zero, panel, (k, 0)), even)
        odd = simd.multiply_add(simd.item(vector, k + 1), simd.load(zero, panel, (k + 1, 0)), odd)
    overlap = simd.add(even, odd)
    total = simd.multiply_add(simd.multiply(-weight, overlap), overlap, simd.load(zero, out, 0))
    simd.store(out, 0, simd.maximum(total, 0.0))


@outlined
def inverse_forms(unit: Array, pivots: Array, panel: Array, out: Array) -> None:
    """xᵀ(UᵀDU)⁻¹x for each column x, which it turns into U⁻ᵀx."""
    zero = simd.two_registers()
    for first in range(0, PANEL, simd.width(zero)):
        total = zero
        for i in range(0, len(unit), 4):
            sums = zero, zero, zero, zero
            for k in range(i):
                sums = add_four(sums, four_across(unit, k, i), simd.load(zero, panel, (k, first)))
            for k in range(i, i + 4):
                solved = simd.multiply_add(-1.0, sums[k - i], simd.load(zero, panel, (k, first)))
                simd.store(panel, (k, first), solved)
                sums = add_four(sums, four_across(unit, k, i), solved)
                total = simd.multiply_add(simd.multiply(1.0 / pivots[k], solved), solved, total)
        simd.store(out, first, total)


@outlined
def solve_panel(unit: Array, pivots: Array, panel: Array, scratch: Array) -> None:
    """Multiply each column by (UᵀDU)⁻¹. `scratch` is as long as a row."""
    inverse_forms(unit, pivots, panel, scratch)
    zero = simd.two_registers()
    for first in range(0, PANEL, simd.width(zero)):
        for i in range(len(unit) - 4, -1, -4):
            sums = zero, zero, zero, zero
            for k in range(len(unit) - 1, i + 3, -1):
                sums = add_four(sums, _down(unit, i, k), simd.load(zero, panel, (k, first)))
            for k in range(i + 3, i - 1, -1):
                known = simd.divide(simd.load(zero, panel, (k, first)), pivots[k])
                solved = simd.multiply_add(-1.0, sums[k - i], known)
                simd.store(panel, (k, first), solved)
                sums = add_four(sums, _down(unit, i, k), solved)


@outlined
def panel_products(rows: Array, count: int, length: int, panel: Array, out: Array) -> None:
    """out[:count] = rows[:count, :length] @ panel[:length]. Both have room for `count` rounded up to four."""
    zero = simd.two_registers()
    for i in range(0, count, 4):
        for first in range(0, PANEL, simd.width(zero)):
            sums = zero, zero, zero, zero
            for k in range(length):
                sums = add_four(sums, _down(rows, i, k), simd.load(zero, panel, (k, first)))
            store_four(out, i, first, sums)
