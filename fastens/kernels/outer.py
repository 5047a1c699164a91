"""Sums of outer products. Rows are added in order, so a result does not depend on how they are split into calls."""

from typing import Any

from fastens._runtime import Array, inlined, outlined
from fastens.kernels import simd
from fastens.kernels.products import add_four, four_across, load_four, store_four


@inlined
def _add_to_four(sums: Array, targets: Array, rows: Array, member: int, column: int, like: Any) -> None:
    """Keep a block of four members in registers while every row is added to it."""
    block = load_four(sums, member, column, like)
    for i in range(len(rows)):
        block = add_four(block, four_across(targets, i, member), simd.load(like, rows, (i, column)))
    store_four(sums, member, column, block)


@inlined
def _fetch_block(sums: Array, member: int, column: int) -> None:
    for row in range(member, member + 4):
        simd.prefetch(sums, (row, column))
        simd.prefetch(sums, (row, column + 8))
        simd.prefetch(sums, (row, column + 16))
        simd.prefetch(sums, (row, column + 24))


@inlined
def _add_parts(left: Any, right: Any, target: float, parts: Any) -> Any:
    """(left, right) + target · parts, for a row held as two vectors."""
    return simd.multiply_add(target, parts[0], left), simd.multiply_add(target, parts[1], right)


@inlined
def _add_to_four_by_twelve(sums: Array, targets: Array, rows: Array, member: int, column: int) -> None:
    """As 8 + 4 columns, since LLVM keeps a vector in registers only if its length is a power of two."""
    left = load_four(sums, member, column, simd.splat(0.0, 8))
    right = load_four(sums, member, column + 8, simd.splat(0.0, 4))
    for i in range(len(rows)):
        # Member by member: 12 sums, 3 parts of the row and 1 target fill AVX2's 16 registers exactly.
        parts = simd.load(left[0], rows, (i, column)), simd.load(right[0], rows, (i, column + 8))
        a = _add_parts(left[0], right[0], simd.item(targets, (i, member)), parts)
        b = _add_parts(left[1], right[1], simd.item(targets, (i, member + 1)), parts)
        c = _add_parts(left[2], right[2], simd.item(targets, (i, member + 2)), parts)
        d = _add_parts(left[3], right[3], simd.item(targets, (i, member + 3)), parts)
        left, right = (a[0], b[0], c[0], d[0]), (a[1], b[1], c[1], d[1])
    store_four(sums, member, column, left)
    store_four(sums, member, column + 8, right)


@inlined
def add_products(sums: Array, targets: Array, rows: Array) -> None:
    """sums += targetsᵀ rows, as far as the sides of `sums` fill whole fours."""
    add_to_columns(sums, targets, rows, sums.shape[1] & -4)


@outlined
def add_to_columns(sums: Array, targets: Array, rows: Array, length: int) -> None:
    """`add_products` for the first `length` columns, a multiple of four."""
    column = 0
    while column < length:
        rest = length - column
        step = 12 if rest >= 12 and rest != 16 else min(rest, 8)
        if simd.has_wide_registers() and rest >= 16:
            step = 32 if rest >= 32 else 16
        for member in range(0, len(sums) & -4, 4):
            if step == 32:
                if rest >= 64:
                    _fetch_block(sums, member, column + 32)
                _add_to_four(sums, targets, rows, member, column, simd.splat(0.0, 32))
            elif step == 16:
                _add_to_four(sums, targets, rows, member, column, simd.splat(0.0, 16))
            elif step == 12:
                _add_to_four_by_twelve(sums, targets, rows, member, column)
            elif step == 8:
                _add_to_four(sums, targets, rows, member, column, simd.splat(0.0, 8))
            else:
                _add_to_four(sums, targets, rows, member, column, simd.splat(0.0, 4))
        column += step


@inlined
def add_to_four_rows(sums: Array, member: int, targets: Any, row: Array) -> None:
    """Add one padded row to four sums, times the lanes of `targets`."""
    factors = simd.lane(targets, 0), simd.lane(targets, 1), simd.lane(targets, 2), simd.lane(targets, 3)
    for column in range(0, row.size, 4):
        block = load_four(sums, member, column, targets)
        store_four(sums, member, column, add_four(block, factors, simd.load(targets, row, column)))
