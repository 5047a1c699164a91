"""Candidates, exclusions, masks and padding, alone and in batches."""

import numba
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastens as fe
from fastens._runtime import State, compiled
from fastens.actions import CHUNK, Request, serve, visit

EXTRAS = (np.array([3]),)


def reference(features, query, k, mask=None, candidates=None, exclude=(), pad=-1):
    rows = np.arange(len(features)) if candidates is None else np.sort(np.array(list(candidates), int))
    rows = rows[~np.isin(rows, list(exclude)) & (True if mask is None else mask[rows])]
    best = rows[np.argsort(-(features[rows] @ query), kind="stable")][:k]
    return [*best, *[pad] * (k - len(best))]


@pytest.mark.parametrize(("count", "dim"), [(7, 3), (90, 5), (700, 9), (20_000, 33)])
@pytest.mark.parametrize("k", [1, 4, 45])
def test_every_mixture_of_filters(rng, count, dim, k):
    features, queries = rng.integers(-9, 10, (count, dim)), rng.integers(-9, 10, (19, dim))
    catalogue, best = fe.FiniteActions(features), np.argsort(-(queries @ features.T))
    each = {
        "mask": rng.random((19, count)) < rng.random((19, 1)),
        "candidates": [rng.permutation(count)[: rng.integers(600)] for _ in range(19)],
        "exclude": [row[rng.integers(min(count, 30), size=rng.integers(40))] for row in best],
    }
    for forms in np.ndindex(3, 3, 3):
        given = {
            name: each[name][3] if form == 1 else each[name] for name, form in zip(each, forms, strict=True) if form
        }
        own = [{name: each[name][i if given[name] is each[name] else 3] for name in given} for i in range(19)]
        expected = [reference(features, queries[i], k, **own[i], pad=-7) for i in range(19)]
        assert_array_equal(catalogue.rank(queries, k, **given, pad=-7), expected)
        assert_array_equal(catalogue.rank(queries[5], k, **own[5], pad=-7), expected[5])
        assert catalogue.argmax(queries[5], **own[5], pad=-7) == expected[5][0]


@pytest.mark.parametrize("convert", [list, tuple, set, iter, np.uint8, np.uint64, np.int32, pd.Series, pd.Index])
def test_any_kind_of_index_list(convert):
    catalogue = fe.FiniteActions(np.arange(9.0)[:, None])
    assert catalogue.rank([1], 2, candidates=convert([5, 2, 7]), exclude=convert([7])).tolist() == [5, 2]
    assert catalogue.argmax([1], candidates=[convert([5, 2]), range(4)], exclude=[[], convert([3])]).tolist() == [5, 2]
    assert catalogue.argmax([1], exclude=pd.Series([[8], [8, 7]])).tolist() == [7, 6]
    assert catalogue.argmax([1], exclude=np.array([[8, 8], [7, 8]]).T).tolist() == [6, 7]


@pytest.mark.parametrize(
    "column",
    [
        pl.Series,
        lambda lists: pl.Series(lists, dtype=pl.List(pl.UInt32)),
        pa.array,
        lambda lists: pa.chunked_array([lists[:1], lists[1:]], pa.large_list(pa.int16())),
        lambda lists: list(pa.array(lists)),
        lambda lists: pd.Series(lists, [7, 5, 6], pd.ArrowDtype(pa.list_(pa.int64()))),
    ],
)
def test_a_column_of_lists(column):
    catalogue = fe.FiniteActions(np.arange(9.0)[:, None])
    assert catalogue.argmax([1], exclude=column([[], [8], [8, 7]])).tolist() == [8, 7, 6]
    assert catalogue.argmax([1], candidates=column([[1, 2], [5, 3], [0, 4]])).tolist() == [2, 5, 4]
    with pytest.raises(TypeError, match="exclude of request 1 must hold integer"):
        catalogue.argmax([1], exclude=column([[1], [8, None], [3]]))


@pytest.mark.parametrize("column", [pd.Series, pl.Series, pa.array])
def test_a_column_of_masks(column):
    catalogue = fe.FiniteActions([[1], [2], [3]])
    assert catalogue.argmax([1], mask=column([[True, True, False], [True, False, False]])).tolist() == [1, 0]
    with pytest.raises(TypeError, match="mask must be boolean"):
        catalogue.argmax([1], mask=column([[True, None, False], [True, False, False]]))


def test_a_repeated_arm_is_named_by_its_label():
    with pytest.raises(ValueError, match="candidates repeats the arm 275"):
        serve(3, Request(candidates=[2, 1, 2], label=[9, 44, 275].__getitem__), Asker(np.ones((2, 0))), EXTRAS)


class Asker(State):
    """Asks the given queries, and records what a search shows of each request."""

    def __init__(self, queries):
        count, dim = queries.shape
        super().__init__(
            queries=np.pad(queries, ((0, 0), (0, -dim % 4))).astype(float),
            asked=0,
            begun=0,
            allowed=np.zeros((count, 2), np.int64),
            scores=np.full((count, 600), np.nan),
            chunk=np.zeros((2, CHUNK), np.int64),
        )

    @compiled
    def begin(self, extras):
        self.begun += extras[0][0]

    @compiled
    def ask(self, search, number):
        self.asked += 1
        search.ask(self.queries[number], 0)

    @compiled
    def review(self, search, number, slate):
        self.visit(search, number)

    @compiled
    def visit(self, search, number):
        self.allowed[number, 0] = search.count_allowed()
        for index in range(-1, search.count() + 1):
            self.allowed[number, 1] += search.allows(index)
        for start in range(0, search.span(), CHUNK):
            for i in range(search.gather(start, self.chunk[0], self.chunk[1])):
                self.scores[number, self.chunk[1, i]] = search.score(self.chunk[0, i], self.queries[number])


class Drawer(State):
    @compiled
    def begin(self, extras):
        pass

    @compiled
    def ask(self, search, number):
        search.ask(self.zero, 12345 * (number + 1))

    @compiled
    def review(self, search, number, slate):
        pass


@pytest.mark.parametrize("form", ["catalogue", "array", "float32", "integers", "each"])
@pytest.mark.parametrize("listed", [False, True])
def test_an_asker_sees_each_request(rng, form, listed):
    sets, queries = rng.integers(-9, 10, (5, 600, 7)), rng.integers(-9, 10, (5, 7))
    sets = sets if form == "each" else np.broadcast_to(sets[0], sets.shape)
    convert = {"catalogue": fe.FiniteActions, "array": np.float64, "float32": np.float32, "integers": np.array}
    actions = sets * 1.0 if form == "each" else convert[form](sets[0])
    candidates = [rng.permutation(600)[:size] for size in (5, 600, 33, 257, 90)] if listed else None
    exclude = rng.integers(600, size=(5, 11))
    served, visited = Asker(queries), Asker(queries)
    slates = serve(actions, Request(3, None, candidates, exclude), served, EXTRAS)
    visit(actions, Request(1, None, candidates, exclude), visited, lambda count: (np.array([count]),))
    assert (served.begun, visited.begun) == (3, 600)
    for i, asker in np.ndindex(5, 2):
        asker, rows = (served, visited)[asker], candidates[i] if listed else np.arange(600)
        assert slates[i].tolist() == reference(sets[i], queries[i], 3, None, rows, exclude[i])
        kept = ~np.isin(rows, exclude[i])
        assert asker.allowed[i, :2].tolist() == [kept.sum()] * 2
        assert_allclose(asker.scores[i, : len(rows)], np.where(kept, sets[i, rows] @ queries[i], np.nan))
    if form in ("catalogue", "array"):
        assert serve(actions, Request(), served, EXTRAS) == np.argmax(sets[0] @ queries[0])


def test_a_uniform_slate_of_a_large_catalogue(rng):
    catalogue, asker = fe.FiniteActions(rng.standard_normal((1100, 7))), Drawer(zero=np.zeros(8))
    slates = serve(catalogue, Request(3, exclude=range(50, 900), batch=5000), asker)
    assert all(len(set(slate)) == 3 for slate in slates)
    whole = serve(catalogue, Request(250, exclude=range(50, 900), batch=9), asker)
    assert_array_equal(whole[:, :3], slates[:9])
    assert all(len(set(slate)) == 250 for slate in whole)
    assert stats.chisquare(np.unique(np.argsort(slates), axis=0, return_counts=True)[1]).pvalue > 1e-3
    for place in slates.T:
        rows, counts = np.unique(place, return_counts=True)
        assert rows.tolist() == [*range(50), *range(900, 1100)]
        assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("count", [6, 500, 1100])
def test_a_uniform_slate_of_a_few_allowed_rows(rng, count):
    catalogue, asker = fe.FiniteActions(rng.standard_normal((count, 7))), Drawer(zero=np.zeros(8))
    slates = serve(catalogue, Request(2, exclude=[0, *range(5, count)], batch=2400), asker)
    pairs, counts = np.unique(slates, axis=0, return_counts=True)
    assert len(pairs) == 12
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"candidates": [[0, 1], [2, 4]]}, ValueError, "candidates has the index 4 in request 1"),
        ({"candidates": [0, -1]}, ValueError, "candidates has the index -1"),
        ({"candidates": [[0, 1], [2, 3, 2]]}, ValueError, "candidates repeats the index 2 in request 1"),
        ({"candidates": [[0, 1], []]}, ValueError, "candidates allows 0 actions in request 1"),
        ({"candidates": [0.0, 1.0]}, TypeError, "candidates must hold integer"),
        ({"candidates": [True, False]}, TypeError, "candidates must hold integer"),
        ({"candidates": [[0, 1], [[2, 3]]]}, ValueError, "candidates of request 1"),
        ({"candidates": [0, [1]]}, ValueError, "candidates must be a list"),
        ({"candidates": np.uint64([0, 2**63])}, ValueError, "candidates has the index 9223372036854775808"),
        ({"candidates": 2}, ValueError, "candidates must be a list"),
        ({"exclude": [[], [9]]}, ValueError, "exclude has the index 9 in request 1"),
        ({"exclude": [[0, 0, 0], [0, 1, 2]]}, ValueError, "exclude allows 1 actions in request 1"),
        ({"exclude": [[0], [1], [2]]}, ValueError, "exclude is for 3 requests"),
        ({"mask": np.ones((2, 5), bool)}, ValueError, "mask must have shape"),
        ({"mask": [True, True, False, False], "exclude": [[2], [1]]}, ValueError, "mask with exclude allows 1"),
    ],
)
def test_a_bad_request_is_named_before_anything_is_asked(options, error, message):
    asker = Asker(np.ones((2, 4)))
    for actions in (np.eye(4), fe.FiniteActions(np.eye(4))):
        with pytest.raises(error, match=message):
            serve(actions, Request(2, **options, batch=2), asker, EXTRAS)
    assert asker.begun == asker.asked == 0


def test_plain_rows_are_checked_where_they_may_be_chosen():
    sets, asker = np.ones((2, 5, 4)), Asker(np.ones((2, 4)))
    sets[1, 3, 2] = np.nan
    with pytest.raises(ValueError, match="row 3, column 2 in request 1 is nan"):
        serve(sets, Request(batch=2), asker, EXTRAS)
    with pytest.raises(ValueError, match="row 3, column 2 is nan"):
        serve(sets[1], Request(), asker, EXTRAS)
    assert asker.begun == asker.asked == 0
    assert serve(sets, Request(candidates=[4, 1], batch=2), asker, EXTRAS).tolist() == [[1], [1]]


def test_a_request_from_compiled_code(rng):
    @numba.njit
    def rank(search, asker, mask, candidates, k):
        slate = np.zeros(k, np.int64)
        search.serve(asker, slate, mask, candidates, None)
        return slate

    features, queries = rng.integers(-9, 10, (300, 7)), rng.integers(-9, 10, (2, 7))
    search, mask, rows = fe.FiniteActions(features).state, rng.random(300) < 0.7, np.int32(rng.permutation(300)[:99])
    assert rank(search, Asker(queries), mask, rows, 40).tolist() == reference(features, queries[0], 40, mask, rows)
    for bad, k, message in [(rows, 99, "too few"), (rows + 250, 1, "out of range"), (rows // 2, 1, "repeated")]:
        with pytest.raises(ValueError, match=message):
            rank(search, Asker(queries), mask, bad, k)
