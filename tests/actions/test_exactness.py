"""Whichever strategy a catalogue chooses, it gives what a plain float64 scan gives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastens as fe
from fastens.actions.search import _quantize
from tests.reference.algorithms import on_sphere

FEATURES = {
    "gaussian": lambda rng, K, d: rng.standard_normal((K, d)),
    "sphere": on_sphere,
    "near ties": lambda rng, K, d: on_sphere(rng, 5, d)[rng.integers(5, size=K)] + 1e-9 * rng.standard_normal((K, d)),
    "last bits": lambda rng, K, d: on_sphere(rng, d) * (1 + 2.0**-52 * rng.integers(-4, 5, (K, d))),
    "duplicates": lambda rng, K, d: on_sphere(rng, K // 3 + 1, d)[rng.integers(K // 3 + 1, size=K)],
    "few": lambda rng, K, d: on_sphere(rng, 4, d)[rng.integers(4, size=K)],
    "crowds and strays": lambda rng, K, d: (
        on_sphere(rng, 3, d)[rng.integers(3, size=K)]
        + rng.choice([1e-5, 1e-5, 1e-5, 0.3], (K, 1)) * on_sphere(rng, K, d)
    ),
    "constant": lambda rng, K, d: np.tile(rng.standard_normal(d), (K, 1)),
    "zero": lambda rng, K, d: np.zeros((K, d)),
    "spread norms": lambda rng, K, d: rng.standard_normal((K, d)) * 10.0 ** rng.uniform(-12, 12, (K, 1)),
    "spread columns": lambda rng, K, d: rng.standard_normal((K, d)) * 10.0 ** rng.uniform(-12, 12, d),
    "offset": lambda rng, K, d: 1.7e9 + rng.random((K, d)),
    "positive": lambda rng, K, d: 1 + rng.random((K, d)),
    "corners": lambda rng, K, d: rng.choice([-1.0, 1.0], (K, 1)) * np.where(rng.random((K, d)) < 0.02, -1, 1),
    "one-hot": lambda rng, K, d: np.eye(d)[rng.integers(d, size=K)],
    "rare categories": lambda rng, K, d: (rng.random((K, d)) < (share := 0.5 ** rng.uniform(1, 11, d))) / share**0.5,
    "a common direction": lambda rng, K, d: on_sphere(rng, d) + 0.3 * on_sphere(rng, K, d),
    "heavy tails": lambda rng, K, d: rng.standard_cauchy((K, d)),
    "sorted": lambda rng, K, d: np.sort(rng.standard_normal((K, d)), axis=0),
}
QUERIES = {
    "gaussian": lambda rng, X: rng.standard_normal(X.shape[1]),
    "a row": lambda rng, X: X[rng.integers(len(X))] * 1.0,
    "ones": lambda rng, X: np.ones(X.shape[1]),
    "negative": lambda rng, X: -rng.random(X.shape[1]),
    "an axis": lambda rng, X: np.eye(X.shape[1])[rng.integers(X.shape[1])],
    "spread": lambda rng, X: rng.standard_normal(X.shape[1]) * 10.0 ** rng.uniform(-12, 12, X.shape[1]),
    "zero": lambda rng, X: np.zeros(X.shape[1]),
}
seeds = st.integers(0, 2**32)


@pytest.fixture
def coarse_codes(monkeypatch):
    """For catalogues that are quicker to make than those that get them."""
    monkeypatch.setattr(_quantize, "_COARSE_FROM", 2**21)
    monkeypatch.setattr(_quantize, "_COARSE_FROM_IF_WIDE", 2**21)


def scan(features, theta, k=1, mask=None):
    """The k best by repeated plain scans, each checked against scores in extended precision."""
    rows = np.arange(len(features)) if mask is None else np.flatnonzero(mask)
    features = np.asarray(features, float)[rows]
    # Powers of two change no order, and keep the scores far from overflow and underflow.
    features, theta = (np.ldexp(a, -np.frexp(abs(a).max())[1]) for a in (features, np.asarray(theta, float)))
    scores = features @ theta.astype(np.longdouble)
    errors = (len(theta) + 4) * 2.0**-52 * (abs(features) @ abs(theta))
    left, best = np.arange(len(rows)), []
    for _ in range(k):
        place = fe.kernels.argmax(features[left], theta)
        assert (scores + errors)[left[place]] >= (scores - errors)[left].max()
        best.append(rows[left[place]])
        left = np.delete(left, place)
    return best


def mask_for(rng, count, share, k):
    if share is None:
        return None
    mask = rng.random(count) < share
    mask[rng.choice(count, k, replace=False)] = True
    return mask


@pytest.mark.parametrize("kind", FEATURES)
@settings(max_examples=20)
@given(
    seed=seeds,
    count=st.sampled_from([1, 2, 5, 63, 191, 192, 193, 257, 511, 1030]),
    dim=st.sampled_from([1, 2, 3, 5, 8, 17, 64, 131, 700]),
    dtype=st.sampled_from([np.float64, np.float32]),
    share=st.sampled_from([None, 0.0, 0.1, 0.9]),
    k=st.sampled_from([1, 1, 2, 6]),
    size=st.sampled_from([0, 0, -1030, -900, -400, 400]),
    query_size=st.sampled_from([0, 0, -1060, -700, 500, 1023]),
)
def test_scan_and_screen(kind, seed, count, dim, dtype, share, k, size, query_size):
    rng, k = np.random.default_rng(seed), min(k, count)
    base = FEATURES[kind](rng, min(count, 100_000 // dim + 64), dim)
    features = np.ldexp(base, size if dtype is np.float64 else 0).astype(dtype)
    queries = np.array([query(rng, base) for query in QUERIES.values()])
    queries = np.ldexp(queries, query_size - np.frexp(abs(queries).max(axis=1, keepdims=True))[1])
    catalogue, mask = fe.FiniteActions(features), mask_for(rng, len(features), share, k)
    expected = np.array([scan(features, query, k, mask) for query in queries])
    assert_array_equal(catalogue.rank(queries, k, mask=mask), expected)
    assert_array_equal(catalogue.argmax(queries, mask=mask), expected[:, 0])
    assert [catalogue.argmax(query, mask=mask) for query in queries] == expected[:, 0].tolist()


@settings(max_examples=60)
@given(
    seed=seeds, count=st.integers(1, 900), dim=st.integers(1, 40), share=st.sampled_from([None, 0.3]), data=st.data()
)
def test_whole_numbers_rank_as_numpy_sorts_them(seed, count, dim, share, data):
    rng, k = np.random.default_rng(seed), data.draw(st.integers(1, count))
    features, theta, mask = rng.integers(-2, 3, (count, dim)), rng.integers(-2, 3, dim), mask_for(rng, count, share, k)
    order = np.argsort(-(features @ theta), kind="stable")
    expected = order if mask is None else order[mask[order]]
    assert_array_equal(fe.FiniteActions(features).rank(theta, k, mask=mask), expected[:k])


@pytest.mark.parametrize("dim", [127, 128, 129, 2049, 2**15, 2**15 + 1])
def test_long_rows_do_not_overflow_the_integer_sums(rng, dim):
    features = FEATURES["corners"](rng, 65, dim)
    queries = np.vstack([np.ones(dim), -np.ones(dim), features[:3]])
    assert_array_equal(fe.FiniteActions(features).argmax(queries), (queries @ features.T).argmax(axis=1))


def idle_search(catalogue):
    snapshot = catalogue._store.current()
    if not (idle := snapshot.idle[False]):
        idle.append(snapshot.pool.new_workspace(False))
    return idle[0].search


def rows_charged(catalogue):
    """The rows that the shortlist counts as read; a query that it cannot settle adds the whole catalogue."""
    return idle_search(catalogue).shortlist.spent


def play_clustered(rng, features, *, k, share, spread, rounds=60):
    """Check queries that cluster, jump and cluster again. Returns how many the shortlist settled."""
    catalogue, settled, dim = fe.FiniteActions(features), 0, features.shape[1]
    for centre in on_sphere(rng, 2, dim):
        for _ in range(rounds):
            query = centre + spread * 10 ** rng.uniform(-1, 0.5) * on_sphere(rng, dim)
            mask, before = mask_for(rng, len(features), share, k), rows_charged(catalogue)
            assert catalogue.rank(query, k, mask=mask).tolist() == scan(features, query, k, mask)
            settled += 0 < rows_charged(catalogue) - before < len(features) // 4
    return settled


@pytest.mark.parametrize(
    ("kind", "dim", "dtype", "k", "share"),
    [
        ("sphere", 3, np.float64, 1, None),
        ("sphere", 6, np.float32, 3, None),
        ("duplicates", 4, np.float64, 2, 0.5),
        ("gaussian", 2, np.float64, 1, 0.5),
        ("spread columns", 5, np.float64, 1, None),
    ],
)
def test_the_shortlist_settles_clustered_queries(rng, kind, dim, dtype, k, share):
    features = FEATURES[kind](rng, 4133, dim).astype(dtype)
    assert play_clustered(rng, features, k=k, share=share, spread=0.02) >= 30


@pytest.mark.parametrize("kind", FEATURES)
@settings(max_examples=3)
@given(seed=seeds)
def test_the_shortlist_never_changes_a_result(kind, seed):
    rng = np.random.default_rng([seed, list(FEATURES).index(kind)])
    features = FEATURES[kind](rng, rng.integers(4096, 4200), rng.choice([1, 2, 3, 5]))
    share, spread = rng.choice([None, None, 0.01, 0.5]), rng.choice([0, 1e-9, 0.03, 0.3])
    play_clustered(rng, features, k=rng.choice([1, 1, 3]), share=share, spread=spread, rounds=40)


def test_the_shortlist_is_read_far_enough(rng):
    """On a circle the proof is tight: the winner lies just as far from the anchor as the query does."""
    angles = np.linspace(0, 2 * np.pi, 60_000, endpoint=False)
    features = np.column_stack([np.cos(angles), np.sin(angles)])
    catalogue, settled = fe.FiniteActions(features), 0
    for angle in [*[0.0] * 70, *rng.uniform(-0.15, 0.15, 200)]:
        query, before = np.array([np.cos(angle), np.sin(angle)]), rows_charged(catalogue)
        assert catalogue.rank(query, 2)[0] == fe.kernels.argmax(features, query)
        settled += 0 < rows_charged(catalogue) - before < len(features) // 4
    assert settled > 100


@pytest.mark.parametrize("is_appended", [False, True])
def test_the_shortlist_allows_for_a_long_row_that_points_elsewhere(rng, is_appended):
    catalogue = fe.FiniteActions(np.vstack([on_sphere(rng, 6000, 3), [0, 0.5 if is_appended else 40, 0]]))
    catalogue.append([0, 0, 0])  # which leaves room for more
    index = catalogue.append([0, 40, 0])[0] if is_appended else 6000
    for _ in range(60):
        catalogue.argmax([1.0, 0.0, 0.0])
    assert catalogue.argmax([1.0, 0.03, 0.0]) == index


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Memory-mapped whole numbers, enough for batches to share passes and for threads to split a query."""
    path, rng = tmp_path_factory.mktemp("catalogue") / "features.npy", np.random.default_rng(1)
    np.save(path, rng.integers(-3, 4, (270_001, 32), np.int8).astype(np.float32))
    return np.load(path, mmap_mode="r"), rng.integers(-1, 2, (19, 32)).astype(np.float32)


@pytest.mark.parametrize("allowed", [None, slice(None, None, 3), slice(-4, None), [0, 5, 140_000, 270_000]])
def test_batches_and_threads_on_a_memory_map(large, allowed):
    (features, queries), mask = large, np.zeros(len(large[0]), bool)
    mask[slice(None) if allowed is None else allowed] = True
    catalogue, scores, expected = fe.FiniteActions(features, copy=False), queries @ features.T, []
    assert np.shares_memory(catalogue.features, features)
    scores[:, ~mask] = -np.inf
    for _ in range(4):
        expected.append(scores.argmax(axis=1))
        scores[np.arange(len(queries)), expected[-1]] = -np.inf
    mask = None if allowed is None else mask
    for n_jobs in (1, 2, 3):
        assert_array_equal(catalogue.rank(queries, 4, mask=mask, n_jobs=n_jobs).T, expected)
        assert catalogue.argmax(queries[2], mask=mask, n_jobs=n_jobs) == expected[0][2]


@pytest.mark.parametrize("kind", ["near ties", "last bits", "spread norms"])
def test_a_batch_that_shares_passes_is_exact(rng, kind):
    features, queries = FEATURES[kind](rng, 16_001, 33), rng.standard_normal((17, 33))
    assert fe.FiniteActions(features).argmax(queries).tolist() == [scan(features, query)[0] for query in queries]


@pytest.mark.parametrize("kind", FEATURES)
def test_the_coarse_copy_of_a_large_catalogue(coarse_codes, rng, kind):
    dim = int(rng.choice([9, 25, 64, 127]))
    features = FEATURES[kind](rng, 2**21 // dim + 3, dim).astype(rng.choice(["f4", "f8"]))
    catalogue, mask = fe.FiniteActions(features), mask_for(rng, len(features), 0.5, 1)
    search = idle_search(catalogue)
    for name, make in QUERIES.items():
        query, search.screen.coarse_pause = make(rng, features).astype(float), 0
        assert catalogue.argmax(query) == fe.kernels.argmax(features, query)
        if (kind, name) == ("sphere", "a row"):
            assert (search.screen.is_coarse, search.screen.coarse_pause) == (1, 0)  # the coarse copy settled it
        search.screen.coarse_pause = 0
        assert catalogue.argmax(query, mask=mask) == np.flatnonzero(mask)[fe.kernels.argmax(features[mask], query)]


def test_the_coarse_copy_keeps_winners_that_it_underrates(coarse_codes, rng):
    features, queries = on_sphere(rng, 2**16, 32), on_sphere(rng, 150, 32)
    catalogue = fe.FiniteActions(features)
    assert [catalogue.argmax(query) for query in queries] == (queries @ features.T).argmax(axis=1).tolist()


@pytest.mark.parametrize("kind", ["rows that round", "rows that codes hold exactly", "a large offset"])
@pytest.mark.parametrize("dim", [2, 3])
def test_the_winner_survives_a_floor_at_its_own_score(rng, kind, dim):
    """In few dimensions each term of the bound is nearly tight, and a repeated query starts at that floor."""
    half = on_sphere(rng, 2100, dim) if kind == "rows that round" else rng.integers(-1, 2, (2100, dim))
    features = np.vstack([half, -half]) + (2.0**50 if kind == "a large offset" else 0.0)
    catalogue = fe.FiniteActions(features)
    for query in on_sphere(rng, 300, dim):
        assert catalogue.rank(query, 1) == catalogue.rank(query, 1) == fe.kernels.argmax(features, query)


@pytest.mark.parametrize("count", [5000, 2**17])
@pytest.mark.parametrize("rounded", ["row", "query"])
def test_a_winner_whose_rounding_all_points_one_way(coarse_codes, rng, count, rounded):
    """Cauchy–Schwarz is tight when every code, or every weight, is rounded down by nearly half a step."""
    signs = rng.choice([-1.0, 1.0], (count // 2, 16))
    catalogue, step = fe.FiniteActions(np.vstack([signs, -signs])), 1 if count == 5000 else 17
    catalogue.append([signs[0], -signs[0]])  # standardised already, so rows are coded as they are given
    row, query = np.full(16, 126.0), np.ones(16)
    if rounded == "row":
        row[1:] = (126 // step - 1.51) * step
    else:
        query[1:] = 0.49 / 127
    row[0] = 126.99  # just under a scale of 1
    catalogue.replace(count, row)
    assert catalogue.rank(query, 1) == catalogue.rank(query, 1) == count


@pytest.mark.parametrize("count", [64, 95, 200])
@pytest.mark.parametrize("k", [2, 10, 32, 33])
def test_a_slate_whose_rows_lie_side_by_side(count, k):
    """Each then leads a group of its own, so the floor that is foreseen is the very score of the last."""
    rows, best = -np.arange(count, dtype=float)[:, None] * np.ones(2), np.arange(k)
    catalogue, policy, ones = fe.FiniteActions(rows), fe.Greedy(2, prior_mean=[1, 1]), np.ones(2)
    assert_array_equal(policy.rank(rows, k), best)
    assert_array_equal(policy.rank(rows, k, exclude=[0]), best + 1)
    assert_array_equal(catalogue.rank(ones, k, candidates=range(count)), best)


def test_rows_of_a_small_catalogue_that_float32_confuses(rng):
    features, queries = on_sphere(rng, 9) + 5e-8 * rng.standard_normal((100, 9)), on_sphere(rng, 200, 9)
    assert_array_equal(fe.FiniteActions(features).argmax(queries), (queries @ features.T).argmax(axis=1))


@pytest.mark.parametrize(
    "kind",
    ["sphere", "rare categories", "a common direction", "offset", "spread columns", "heavy tails"],
)
@pytest.mark.parametrize("dim", [20, 768])
def test_the_screen_leaves_few_rows_to_score(rng, kind, dim):
    catalogue, scored = fe.FiniteActions(FEATURES[kind](rng, 1300, dim)), []
    for query in FEATURES["a common direction"](rng, 9, dim):
        catalogue.rank(query, 3)
        scored.append(idle_search(catalogue).screen.scored)
    assert 3 <= np.median(scored) < 1300 / 8
