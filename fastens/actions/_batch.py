"""The best row for each of a batch of bare queries, by whichever of three ways has lately been quickest."""

from fastens._runtime import Array, borrow, compiled, inlined, outlined, sibling
from fastens.actions._desk import Desk, answer_batch
from fastens.actions.search._abreast import DOUBLES_ABREAST, SINGLES_ABREAST, scan_doubles, scan_singles
from fastens.kernels.products import copy_row

_TURN = 64  # queries
_ROW_COST, _SCREEN_COST = 4, 850  # in products of vectors: of a row beyond its entries, and of a screened query
_SCORING_SHARE = 3  # a scan is quicker than a screen that leaves one row in this many to be scored
_DOUBT_SHARE = 8  # float32 pays while it leaves at most one query in this many in doubt
_PATIENCE = 2048  # queries, before a way that did not pay is tried again


@compiled
def argmax_many(desk: Desk, vectors: Array, slates: Array) -> bool:
    """Fill slates of one row. False if a vector is not finite or there is no row."""
    queries, nothing = desk.queries, desk.offsets[:0]
    for number in range(len(vectors)):
        copy_row(queries.query, vectors, number)
        if not queries.is_finite():
            return False
    if desk.open(1, 1, desk.masks[:0], 0, nothing, nothing, nothing, nothing, nothing):
        return False
    desk.search.unrestrict()
    for start in range(0, len(vectors), _TURN):
        borrow(queries, "vectors", vectors[start:])
        turn = slates[start : start + _TURN]
        desk.doubted, desk.distrust = desk.doubted - len(turn), desk.distrust - len(turn)
        if desk.doubted < 0 and _is_cheap(desk, len(turn), SINGLES_ABREAST):
            _by_singles(desk, turn)
        elif _is_cheap(desk, len(turn), DOUBLES_ABREAST) or (desk.distrust >= 0 and 2 * len(turn) >= DOUBLES_ABREAST):
            scan_doubles(queries, desk.search, turn)
        else:
            _by_screen(desk, turn)
    return True


@inlined
def _is_cheap(desk: Desk, count: int, abreast: int) -> bool:
    vectors = (count + abreast - 1) // abreast
    return vectors * desk.search.count() * (desk.search.dim() + _ROW_COST) < count * _SCREEN_COST


@inlined
def _by_singles(desk: Desk, slates: Array) -> None:
    search, doubts = desk.search, 0
    scan_singles(desk.queries, search, slates, desk.magnitude)
    for number in range(len(slates)):
        if slates[number, 0] < 0:
            desk.queries.ask(search, number)
            search.answer()
            slates[number, 0], doubts = search.leader(0), doubts + 1
    desk.doubted = _PATIENCE * (doubts * _DOUBT_SHARE > max(len(slates), SINGLES_ABREAST))


@outlined
def _by_screen(desk: Desk, slates: Array) -> None:
    desk.count, scored, searches = len(slates), 0, min(len(slates), desk.offsets.size)
    answer_batch(desk.queries, desk, slates, desk.no_scores, slates[:0])
    for i in range(searches):
        scored += sibling(desk.search, desk.offsets[i]).sieve.scored
    desk.distrust = _PATIENCE * (scored * _SCORING_SHARE > searches * desk.search.count())
