"""What a catalogue accepts, keeps and refuses."""

import copy
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import fastens as fe
from fastens.actions import chooser_of


@pytest.mark.parametrize("convert", [np.ndarray.tolist, np.asfortranarray, np.uint8, pd.DataFrame, sparse.csr_array])
def test_any_kind_of_table(rng, convert):
    features, queries = rng.integers(0, 200, (211, 5)), rng.standard_normal((7, 5))
    assert_array_equal(fe.FiniteActions(convert(features)).argmax(queries), (queries @ features.T).argmax(axis=1))


def test_later_edits_of_the_array_do_not_reach_the_catalogue(rng):
    features, theta = rng.standard_normal((300, 5)), rng.standard_normal(5)
    catalogue, best = fe.FiniteActions(features), np.argmax(features @ theta)
    features *= -1
    assert catalogue.argmax(theta) == best
    assert_array_equal(catalogue.features, -features)
    with pytest.raises(ValueError, match="read-only"):
        catalogue.features[0] = 0


@pytest.mark.parametrize("duplicate", [lambda c: c, copy.deepcopy, lambda c: pickle.loads(pickle.dumps(c))])
def test_queries_are_aligned_by_name(duplicate):
    catalogue = duplicate(fe.FiniteActions(pd.DataFrame({"a": [1, 0], "b": [0, 1]})))
    assert catalogue.argmax(pd.Series({"b": 2.0, "a": 1.0})) == 1
    with pytest.raises(ValueError, match="columns"):
        catalogue.argmax(pd.Series({"a": 2.0, "c": 1.0}))


class Labelled(fe.FiniteActions):
    __slots__ = ("count",)

    def __init__(self, features, labels):
        super().__init__(features)
        self.labels, self.count = labels, len(labels)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda c: pickle.loads(pickle.dumps(c))])
def test_a_copy_of_a_subclass_keeps_its_class_and_attributes(duplicate):
    (catalogue := Labelled(np.eye(3), ["a", "b", "c"])).discard(2)
    twin = duplicate(catalogue)
    assert (type(twin), twin.labels, twin.count, twin.argmax([1, 2, 3])) == (Labelled, ["a", "b", "c"], 3, 1)


def test_preparing_and_searching_take_under_half_the_matrix(rng):
    features = rng.standard_normal((50_000, 16))
    fe.FiniteActions(features[:5000]).argmax(features[0])  # loads the compiled code
    tracemalloc.start()
    fe.FiniteActions(features, copy=False).argmax(features[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < features.nbytes / 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda c: fe.FiniteActions(np.zeros((0, 3))), ValueError, "features must have at least one row"),
        (lambda c: fe.FiniteActions([1.0, 2.0]), ValueError, "features must have shape"),
        (lambda c: fe.FiniteActions([[1.0], [2.0, 3.0]]), ValueError, "features must be a rectangular"),
        (lambda c: fe.FiniteActions([[1.0], [np.nan]]), ValueError, "features .* row 1"),
        (lambda c: fe.FiniteActions([["a"]]), TypeError, "features"),
        (lambda c: fe.FiniteActions([[1j]]), TypeError, "features"),
        (lambda c: fe.FiniteActions(np.broadcast_to(1.0, (10**12, 9))), ValueError, "features needs .* memory"),
        (lambda c: fe.FiniteActions(np.eye(3, dtype=int), copy=False), ValueError, "copy=False"),
        (lambda c: c.argmax([1, 2]), ValueError, "theta must have shape"),
        (lambda c: c.argmax([1, 2, np.inf]), ValueError, "theta must be finite"),
        (lambda c: c.argmax([1, 2, 3], mask=[False] * 3), ValueError, "mask allows 0"),
        (lambda c: c.argmax([1, 2, 3], mask=[True] * 2), ValueError, "mask must have shape"),
        (lambda c: c.argmax([1, 2, 3], mask=[0, 1, 2]), TypeError, "mask must be boolean"),
        (lambda c: c.argmax([1, 2, 3], n_jobs=0), ValueError, "n_jobs"),
        (lambda c: c.rank([1, 2, 3], 4), ValueError, "k must be at most 3"),
        (lambda c: c.rank([1, 2, 3], 2, mask=[True, False, False]), ValueError, "mask allows 1"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(fe.FiniteActions(np.eye(3)))


@pytest.mark.parametrize("actions", [fe.FiniteActions(np.eye(5)), fe.Simplex(5)])
def test_the_chosen_action_has_length_d_and_follows_copies(actions):
    first = chooser_of(actions)
    second = first.copy()
    for chooser, axis in (first, 4), (second, 1):
        chooser.ask(np.eye(8)[axis], 0)
        chooser.answer()
    assert_array_equal([first.chosen, second.chosen], np.eye(5)[[4, 1]])
    assert_array_equal(second.padded, np.eye(8)[1])


def test_unpickling_from_a_buffer_that_is_not_aligned(rng):
    features, theta, buffers = rng.standard_normal((30, 5)), rng.standard_normal(5), []
    pickled = pickle.dumps(fe.FiniteActions(features), 5, buffer_callback=buffers.append)
    shifted = [memoryview(b"." + bytes(buffer.raw()))[1:] for buffer in buffers]
    assert pickle.loads(pickled, buffers=shifted).argmax(theta) == np.argmax(features @ theta)


def test_theta_is_aligned_by_name_with_subsets_of_a_table():
    subsets = fe.ChangingActions.subsets(pd.DataFrame({"a": [1, 0, 2], "b": [0, 1, 2]}), 2)
    assert_array_equal(fe.LinearBandit(subsets, pd.Series({"b": 2.0, "a": 1.0})).theta, [1, 2])
