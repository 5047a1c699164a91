"""The search of a catalogue that has codes, for one query or for several that share a pass."""

import math

from numba import uint64

from fastens._runtime import Array, inlined, outlined, sibling
from fastens.actions.search._search import Search
from fastens.actions.search._sieve import HELD, sweep_four
from fastens.kernels import simd
from fastens.kernels.codes import BLOCK
from fastens.kernels.products import largest_magnitude

_TILE_BYTES = 2**17  # stay in the second-level cache while every search of a group reads them
_MOST_TILE = HELD // 4
_COARSE_SHARE = 128  # the coarse codes pay while they leave at most one row in this many to be scored
_DISTRUST = 32  # queries


@outlined
def search_screened(first: Search, offsets: Array) -> None:
    """Find the leaders of those searches, at these offsets from `first`, that are waiting. They have one edition."""
    group = first.scan.places[HELD:]  # beyond what a sieve uses
    for start in range(0, offsets.size, group.size):
        count = 0
        for i in range(start, min(start + group.size, offsets.size)):
            search = sibling(first, offsets[i])
            if search.waiting and _needs_pass(search):
                group[count] = offsets[i]
                count += 1
        if count > 2:
            _pass_together(first, group[:count])
        for i in range(count):
            search = sibling(first, group[i])
            if count <= 2:
                _pass_alone(search)
            _remember(search)


@outlined
def _needs_pass(search: Search) -> bool:
    scan, leaders, codes = search.scan, search.scan.leaders, search.contents.codes
    search.waiting = 0
    if not search.sieve.aim(codes, scan):
        _scan_unscreened(search)
        return False
    if leaders.size == 1 and search.first <= search.index < search.last and leaders.allows(search.index):
        leaders.floor = max(-math.inf, scan.rows.score_one(search.index, scan.query))  # the last winner is hard to beat
    if search.shortlist.order.size and search.shortlist.settle(codes, search.sieve, scan):
        _remember(search)
        return False
    return True


@outlined
def _scan_unscreened(search: Search) -> None:
    """Without bounds, it can still skip copies, and for a zero query all but the first rows."""
    scan, leaders, copies = search.scan, search.scan.leaders, search.contents.codes.copies
    all_tie, enough = leaders.key == 0 and largest_magnitude(scan.query) == 0.0, copies.enough(leaders)
    search.sieve.scored = 0
    for first in range(search.first, search.last, BLOCK):
        bits = copies.needed(first, enough)
        if bits == ~uint64(0) and not all_tie:
            scan.offer_range(first, min(first + BLOCK, search.last))
            search.sieve.scored += BLOCK
            continue
        while bits:
            index, bits = first + simd.lowest_bit(bits), bits & (bits - uint64(1))
            if index < search.last and leaders.allows(index):
                leaders.offer(scan.rows.score_one(index, scan.query), index)
                if all_tie and leaders.is_full():
                    return


@inlined
def _remember(search: Search) -> None:
    if search.shortlist.order.size:
        search.shortlist.remember(search.sieve.probe, search.scan.leaders.floor)


@inlined
def _blocks(search: Search) -> tuple[int, int]:
    end = search.contents.codes.copies.end(search.scan.leaders, search.last)
    return search.first // BLOCK, (end + BLOCK - 1) // BLOCK


@inlined
def _drain(search: Search) -> None:
    search.sieve.drain(search.contents.codes, search.scan, search.alone[:0], search.last)


@outlined
def _pass_alone(search: Search) -> None:
    """Memory sets the pace of one query, so it reads the coarse codes for as long as they rule out enough."""
    sieve, codes, (block, stop) = search.sieve, search.contents.codes, _blocks(search)
    sieve.distrust = max(sieve.distrust - 1, 0)
    rounding = codes.coarse if codes.coarse.scales.size and sieve.distrust == 0 else codes.fine
    sieve.start(rounding, search.floor())
    while block < stop:
        block = sieve.sweep(rounding.packed, rounding.scales, block, stop)
        _drain(search)
        if sieve.is_coarse and sieve.scored * _COARSE_SHARE > search.last - search.first:
            rounding, sieve.distrust = codes.fine, _DISTRUST
            sieve.start(rounding, search.floor())


@outlined
def _pass_together(first: Search, group: Array) -> None:
    fine, start, stop = first.contents.codes.fine, first.first // BLOCK, 0
    tile = min(max(_TILE_BYTES // fine.packed.strides[0], 1), _MOST_TILE)
    for i in range(group.size):
        search = sibling(first, group[i])
        search.sieve.start(fine, search.floor())
        stop = max(stop, _blocks(search)[1])
    for block in range(start, stop, tile):
        end = min(block + tile, stop)
        for i in range(0, group.size & -4, 4):
            a, b = sibling(first, group[i]).sieve, sibling(first, group[i + 1]).sieve
            sweep_four(a, b, sibling(first, group[i + 2]).sieve, sibling(first, group[i + 3]).sieve, fine, block, end)
        for i in range(group.size):
            search = sibling(first, group[i])
            if i >= group.size & -4:
                search.sieve.sweep(fine.packed, fine.scales, block, end)
            if end == stop or search.sieve.held + tile > HELD:
                _drain(search)
