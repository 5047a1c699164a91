"""Any mixture of public calls, interrupts and copies leaves what NumPy makes of the same rows."""

import copy
import io
import pickle

import numpy as np
import pytest
from hypothesis import Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.linalg import block_diag

import fastens as fe
from tests.faults.interrupts import run_until
from tests.policies.kinds import KINDS, chosen_prior, linked_scores, ridge_fit
from tests.reference.diagonal import Diagonal
from tests.reference.links import CURVES
from tests.reference.ridge import RidgeFit, root_of

DIM, CONTEXT, PART, RIDGE, SCALE = 6, 2, 3, 0.7, 0.8
PROBES = np.random.default_rng(0).standard_normal((7, DIM))
moments = st.one_of(st.just(0), st.integers(1, 120))  # of Ctrl-C; 0 is never
flags = st.booleans()


def reopened(thing, how):
    if how == "file":
        thing.save(file := io.BytesIO())
        return fe.load(file)
    return pickle.loads(pickle.dumps(thing)) if how == "pickle" else copy.deepcopy(thing)


ways = st.sampled_from(["file", "pickle", "copy"])


class Machine(RuleBasedStateMachine):
    """A subclass has a `policy`, and the `rows` (x, reward, weight) that each of its fits should have seen."""

    def __init__(self, kind):
        super().__init__()
        self.kind = kind

    def new_policy(self):
        scale = {} if self.kind == "greedy" else {"scale": SCALE}
        return KINDS[self.kind](DIM, regularization=RIDGE, epsilon=self.epsilon, seed=self.rng, **scale)

    def new_rows(self, count, weighted):
        weights = self.rng.choice([0, 0.5, 3], count) if weighted else np.ones(count)
        return np.column_stack([self.rng.standard_normal((count, DIM + 1)), weights])

    def took_place(self, moment, call, count):
        before = self.policy.steps
        is_cut = run_until(moment, call) >= moment > 0
        assert self.policy.steps - before in ((0, count) if is_cut else (count,))
        return self.policy.steps > before

    @staticmethod
    def fit(rows):
        return RidgeFit(rows[:, :DIM], rows[:, DIM], RIDGE, rows[:, -1])

    def new_filter(self, active, mask, candidates, exclude):
        """Keywords by position, the positions that they allow, and those that `probabilities` lists."""
        count, given = len(active), {}
        allowed, listed = active.copy(), np.arange(count)
        if mask:
            given["mask"] = self.rng.random(count) < 0.8
            allowed &= given["mask"]
        if candidates:
            given["candidates"] = listed = self.rng.permutation(count)[: self.rng.integers(1, count + 1)]
            allowed &= np.isin(np.arange(count), listed)
        if exclude:
            given["exclude"] = self.rng.integers(count, size=2)
            allowed[given["exclude"]] = False
        return given, np.flatnonzero(allowed), listed

    def check_choices(self, actions, given, allowed, listed, scores, k, size, to_position=np.asarray):
        """`scores` has a row for each equally likely draw, or is None where draws are infinitely many."""
        slates, shares = self.policy.rank(actions, k, **given, size=size, pad=-1, return_probabilities=True)
        slates, shares, filled = to_position(slates).reshape(-1, k), shares.reshape(-1, k), min(k, len(allowed))
        assert len(slates) == (size or 1)
        assert np.isin(slates[:, :filled], allowed).all()
        assert all(len(set(slate)) == filled for slate in slates[:, :filled])
        assert (slates[:, filled:] == -1).all()
        assert ((shares > 0) & (shares <= 1 + 1e-12)).all()
        if not filled:
            with pytest.raises(ValueError, match=r"allows 0|empty"):
                self.policy.select(actions, **given)
            return
        assert to_position(self.policy.select(actions, **given)) in allowed
        chances = self.policy.probabilities(actions, **given)
        assert chances.sum() == pytest.approx(1)
        assert not chances[~np.isin(listed, allowed)].any()
        if scores is not None:
            orders = allowed[np.argsort(-scores[:, allowed], axis=1)]
            votes = (1 - self.epsilon) * (orders[:, None, :filled] == slates[:, :filled]).mean(axis=0)
            assert_allclose(shares[:, :filled], votes + self.epsilon / len(allowed))
            votes = (1 - self.epsilon) * (orders[:, :1] == listed).mean(axis=0)
            assert_allclose(chances, votes + np.isin(listed, allowed) * self.epsilon / len(allowed))

    def scores(self, rows, X):
        """Those of a policy that draws nothing, if there is data to tell actions apart."""
        if self.kind not in ("linucb", "greedy") or not rows[:, -1].any():
            return None
        return (fit := self.fit(rows)).predict(X) + (self.kind == "linucb") * SCALE * fit.width(X)

    @rule(how=ways)
    def reopen_policy(self, how):
        twin, old = reopened(self.policy, how), self.policy
        assert_array_equal(twin.rank(PROBES, 1, size=7), old.rank(PROBES, 1, size=7))
        self.policy = twin


class Shared(Machine):
    @initialize(seed=st.integers(0, 2**16), epsilon=st.sampled_from([0, 0.25]), count=st.sampled_from([5, 40, 1400]))
    def start(self, seed, epsilon, count):
        self.rng, self.epsilon = np.random.default_rng(seed), epsilon
        self.policy, self.rows = self.new_policy(), self.new_rows(0, False)
        self.features = {width: self.rng.standard_normal((count, width)) for width in (DIM, PART)}
        self.active = {width: np.ones(count, bool) for width in self.features}
        self.catalogues = {width: fe.FiniteActions(rows) for width, rows in self.features.items()}

    @rule(count=st.sampled_from([1, 2, 37]), weighted=flags, crossed=flags, moment=moments)
    def update(self, count, weighted, crossed, moment):
        rows = self.new_rows(count, weighted)
        x, context, part = rows[:, :DIM], None, 0 if count == 1 else slice(None)
        if crossed:
            x, context = x[:, :PART].copy(), self.rng.standard_normal((count, CONTEXT))
            rows[:, :DIM] = [np.kron(*pair) for pair in zip(context, x, strict=True)]
        options = {"weight": rows[part, -1] if weighted else None, "context": context[part] if crossed else None}
        if self.took_place(moment, lambda: self.policy.update(x[part], rows[part, DIM], **options), count):
            self.rows = np.vstack([self.rows, rows])

    @rule(count=st.sampled_from([1, 11]), how=ways, moment=moments)
    def merge(self, count, how, moment):
        rows, shard = self.new_rows(count, True), self.new_policy()
        shard.update(rows[:, :DIM], rows[:, DIM], weight=rows[:, -1])
        statistics = reopened(shard.statistics(), how)
        if self.took_place(moment, lambda: self.policy.merge(statistics), count):
            self.rows = np.vstack([self.rows, rows])

    @rule(count=st.sampled_from([2, 9, 70]), k=st.sampled_from([1, 4]))
    def repeat(self, count, k):
        """The chances follow the members all the way, and each one's sum V(θⱼ − θ̂) / r moves along the row.

        Gaussian members are left out of that, as what they are owed for earlier rows may be drawn again.
        """
        rows, X, has_sums = self.new_rows(count, False), self.features[DIM], self.kind in ("ensemble", "algorithm2")
        rows[:, :DIM], before = X[0], self.member_sums() if has_sums else None
        for row in rows:
            self.policy.select(self.catalogues[DIM], return_probabilities=bool(k > 1))
            self.policy.update(row[:DIM], row[DIM])
            self.rows = np.vstack([self.rows, row])
            if self.rng.random() < 2 / count:
                self.choose((False, False, False), False, False, k, None, 0)
        if has_sums:
            targets = (moves := self.member_sums() - before) @ X[0] / (X[0] @ X[0])
            assert_allclose(moves, np.outer(targets, X[0]), atol=1e-7)
            assert 0.02 < np.mean(targets**2) / count < 4

    def member_sums(self):
        return np.linalg.solve(self.policy.covariance, (self.policy.members() - self.policy.theta).T).T / SCALE

    @precondition(lambda self: self.kind == "gaussian")
    @rule(moment=moments)
    def grow(self, moment):
        size = self.policy.ensemble_size
        run_until(moment, lambda: self.policy.grow(size + 5))
        assert len(self.policy.members()) == self.policy.ensemble_size in (size, size + 5)

    @rule(change=st.sampled_from(["append", "discard", "replace", "compact"]), crossed=flags, moment=moments)
    def change_catalogue(self, change, crossed, moment):
        width = PART if crossed else DIM
        catalogue, features, active = self.catalogues[width], self.features[width].copy(), self.active[width].copy()
        rows = self.rng.standard_normal((2, width)) * self.rng.choice([1, 30])
        indices = self.rng.permutation(np.flatnonzero(active))[:2]
        if change == "append" or active.sum() < 3:
            features, active = np.vstack([features, rows]), np.append(active, [True, True])
            run_until(moment, lambda: catalogue.append(rows))
        elif change == "discard":
            active[indices] = False
            run_until(moment, lambda: catalogue.discard(indices))
        elif change == "replace":
            features[indices] = rows
            run_until(moment, lambda: catalogue.replace(indices, rows))
        else:
            features, active = features[active], active[active]
            run_until(moment, catalogue.compact)
        if not moment or (np.array_equal(catalogue.features, features) and np.array_equal(catalogue.active, active)):
            self.features[width], self.active[width] = features, active

    @rule(how=ways)
    def reopen_catalogue(self, how):
        self.catalogues[DIM] = reopened(self.catalogues[DIM], how)

    @rule(
        filters=st.tuples(flags, flags, flags),
        crossed=flags,
        plain=flags,
        k=st.sampled_from([1, 4]),
        size=st.sampled_from([None, 3]),
        moment=moments,
    )
    def choose(self, filters, crossed, plain, k, size, moment):
        width = PART if crossed else DIM
        X = self.features[width]
        actions = X if plain else self.catalogues[width]
        given, allowed, listed = self.new_filter(self.active[width] | plain, *filters)
        if crossed:
            given["context"] = self.rng.standard_normal(CONTEXT)
            X = np.kron(given["context"], X)
        run_until(moment, lambda: self.policy.rank(actions, k, **given, pad=-1, return_probabilities=True))
        scores = self.policy.members() @ X.T if hasattr(self.policy, "grow") else self.scores(self.rows, X)
        self.check_choices(
            actions, given, allowed, listed, scores if scores is None else np.atleast_2d(scores), k, size
        )

    @invariant()
    def agrees(self):
        fit = self.fit(self.rows)
        assert self.policy.steps == len(self.rows)
        assert_allclose(self.policy.predict(PROBES), fit.predict(PROBES), atol=1e-9)
        assert_allclose(self.policy.width(PROBES), fit.width(PROBES), atol=1e-9)
        for width, catalogue in self.catalogues.items():
            assert np.array_equal(catalogue.features, self.features[width])
            assert np.array_equal(catalogue.active, self.active[width])


class Arms(Machine):
    @initialize(seed=st.integers(0, 2**16), epsilon=st.sampled_from([0, 0.25]), count=st.sampled_from([1, 3, 17]))
    def start(self, seed, epsilon, count):
        self.rng, self.epsilon, self.born = np.random.default_rng(seed), epsilon, count
        self.rows = {f"arm {number}": self.new_rows(0, False) for number in range(count)}
        self.policy = fe.PerArm(self.new_policy(), list(self.rows), center=False)

    @rule(count=st.sampled_from([1, 2, 37]), weighted=flags, merged=flags, how=ways, moment=moments)
    def learn(self, count, weighted, merged, how, moment):
        rows, arms = self.new_rows(count, weighted), self.rng.choice(list(self.rows), count)
        part = 0 if count == 1 else slice(None)

        def update(policy=self.policy):
            policy.update(rows[part, :DIM], arms[part], rows[part, DIM], weight=rows[part, -1] if weighted else None)

        if merged:
            update(shard := fe.PerArm(self.new_policy(), set(arms), center=False))
            statistics = reopened(shard.statistics(), how)
        if self.took_place(moment, (lambda: self.policy.merge(statistics)) if merged else update, count):
            self.rows = {arm: np.vstack([seen, rows[arms == arm]]) for arm, seen in self.rows.items()}

    @rule(moment=moments)
    def add_arm(self, moment):
        label, self.born = f"arm {self.born}", self.born + 1
        run_until(moment, lambda: self.policy.add_arm(label))
        if not moment or label in self.policy.arms:
            self.rows[label] = self.new_rows(0, False)

    @precondition(lambda self: len(self.rows) > 1)
    @rule(moment=moments)
    def remove_arm(self, moment):
        label = self.rng.choice(list(self.rows))
        run_until(moment, lambda: self.policy.remove_arm(label))
        if not moment or label not in self.policy.arms:
            del self.rows[label]

    @rule(filters=st.tuples(flags, flags, flags), k=st.sampled_from([1, 4]), size=st.sampled_from([None, 3]))
    def choose(self, filters, k, size):
        labels, context = list(self.rows), self.rng.standard_normal(DIM)
        given, allowed, listed = self.new_filter(np.ones(len(labels), bool), *filters)
        given |= {name: [labels[i] for i in given[name]] for name in given.keys() - {"mask"}}
        scores = [self.scores(rows, context[None]) for rows in self.rows.values()]
        scores = None if any(score is None for score in scores) else np.transpose(scores)
        to_position = np.vectorize(lambda label: -1 if label == -1 else labels.index(label), [int])
        self.check_choices(context, given, allowed, listed, scores, k, size, to_position)

    @invariant()
    def agrees(self):
        fits = [self.fit(rows) for rows in self.rows.values()]
        assert self.policy.arms == list(self.rows)
        assert_allclose(self.policy.predict(PROBES).T, [fit.predict(PROBES) for fit in fits], atol=1e-9)
        assert_allclose(self.policy.width(PROBES).T, [fit.width(PROBES) for fit in fits], atol=1e-9)


class Learner(RuleBasedStateMachine):
    """Where a fit's features meet: priors, rank, units, width, arms, repeated rows, copies and refusals.

    Each of `rows` is x, its owner (an arm or a user), its reward and its weight. A removed owner's number is negative.
    """

    link = "identity"

    def __init__(self, dim, is_per_arm):
        super().__init__()
        self.dim, self.is_per_arm, self.owners, self.born = dim, is_per_arm, [0, 1] if is_per_arm else [0], 2

    @initialize(seed=st.integers(0, 2**32))
    def start(self, seed):
        self.rng = np.random.default_rng(seed)
        self.prior, rank = self.pick("auto", "auto", "auto", "number", "vector", "matrix"), self.pick(2, self.dim)
        self.basis = self.rng.standard_normal((rank, self.dim)) / rank**0.5
        self.set_columns(self.pick(0, 3, 6), self.pick(0, 100, 1e6))
        self.options = self.new_options()
        self.policy, self.rows = self.new_policy(self.prior), self.new_rows(0)
        self.offered = self.new_rows(self.pick(9, 9, 1400 if self.dim < 10 else 70))[:, :-3]
        self.catalogue = self.new_catalogue()
        note(f"{self.policy!r}, rank {rank}, units {self.units[:3]}, origins up to {self.origins.max()}")
        self.teach(self.new_rows(2))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def set_columns(self, decades, offset):
        """Columns of 1e6 that are offset a millionfold would be rounded by more than a plain λ can ignore."""
        self.units = 10.0 ** self.rng.uniform(-decades, decades, self.dim)
        self.origins = self.rng.choice([0, min(offset, 100) if self.prior == "number" else offset], self.dim)

    def new_catalogue(self):
        return fe.FiniteActions(self.offered)

    def new_options(self):
        return {
            "kind": self.pick("ensemble", "ensemble", "thompson", "linucb"),
            "solver": self.pick("auto", "cholesky"),
        }

    def regularization(self, prior):
        if prior == "matrix":
            return RIDGE * np.outer(self.units, self.units) * (np.eye(self.dim) + 0.5)
        return {"auto": "auto", "number": RIDGE, "vector": RIDGE * self.units**2}[prior]

    def new_policy(self, prior, **changes):
        options = self.options | changes
        kind, center = KINDS[options.pop("kind")], options.pop("center", False) or prior == "auto"
        policy = kind(self.dim, regularization=self.regularization(prior), seed=self.rng, **options)
        return fe.PerArm(policy, self.owners, center=center) if self.is_per_arm else policy

    def new_rows(self, count):
        plain = self.rng.standard_normal((count, len(self.basis))) @ self.basis
        owners, weights = self.rng.choice(self.owners, count), self.rng.choice([0.5, 1, 3], count)
        return np.column_stack([(plain + self.origins) * self.units, owners, self.new_rewards(plain[:, 0]), weights])

    def new_rewards(self, scores):
        return 5 + scores + self.rng.standard_normal(len(scores))

    def call(self, method, rows, *rewards):
        owners = [rows[..., -3].astype(int).tolist()] * self.is_per_arm
        method(rows[..., :-3], *owners, *rewards, weight=rows[..., -1])

    def teach(self, rows, moment=0):
        given = rows[0] if len(rows) == 1 else rows
        run_until(moment, lambda: self.call(self.policy.update, given, given[..., -2]))
        if not moment or self.policy.steps > len(self.rows):
            self.rows = np.vstack([self.rows, rows])

    def request(self):
        """The actions or the context, and the keywords."""
        return (self.offered[0] if self.is_per_arm else self.catalogue), {}

    def read(self, policy, probes):
        """The means and the widths, with a row for each owner."""
        return [np.reshape(read(probes), (len(probes), -1)).T for read in (policy.predict, policy.width)]

    def rounding(self, precisions, *, is_subtracted=False):
        """What rounding the rows may do to a fit. It counts only if equal rewards have made the chosen λ tiny."""
        if self.prior != "auto":
            return 0.0
        X, root_weight = self.rows[:, :-3] / np.sqrt(precisions), np.sqrt(self.rows[:, -1].sum())
        size, spread = root_weight * abs(X).max(), root_weight * np.ptp(X, axis=0).max()
        return 1e-16 * size * (1 + 100 * spread * is_subtracted)

    def new_probes(self):
        return np.vstack([self.rows[-2:], self.new_rows(2)])[:, :-3]

    @rule(count=st.sampled_from([1, 2, 37]), has_blanks=flags, moment=moments)
    def learn(self, count, has_blanks, moment):
        rows = self.new_rows(count)
        rows[1:, -1] *= self.rng.random(count - 1) > 0.2 * has_blanks
        self.teach(rows, moment)

    @rule(count=st.sampled_from([3, 20, 70]), how=ways, is_exact=flags, is_weighted=flags)
    def repeat(self, count, how, is_exact, is_weighted):
        """One row, with a rare other. Neither a copy, nor reading the fit or the chances, changes a bit of the run."""
        rows, (actions, keywords) = self.new_rows(count), self.request()
        is_same = self.rng.random(count) < self.pick(0.95, 1)
        rows[is_same, :-3], rows[is_same, -3] = self.offered[self.pick(0, 1)], rows[0, -3]
        rows[:, -2], rows[:, -1] = rows[0 if is_exact else ..., -2], rows[:, -1] if is_weighted else 1
        twins, copied_at = [self.policy], self.rng.integers(count)
        for turn, row in enumerate(rows):
            if turn == copied_at:
                twins.append(reopened(self.policy, how))
            if self.rng.random() < 3 / count:
                self.check_chances(actions, keywords)
                self.read(self.policy, self.offered[:2])
            assert len({twin.select(actions, **keywords) for twin in twins}) == 1
            for twin in twins:
                self.call(twin.update, row, row[-2])
        assert_array_equal(*(self.read(twin, self.offered[:3]) for twin in twins))
        self.rows = np.vstack([self.rows, rows])

    def check_chances(self, actions, keywords):
        chances = self.policy.probabilities(actions, **keywords)
        assert chances.sum() == pytest.approx(1)
        if hasattr(self.policy, "members") and self.options["solver"] != "diagonal":
            scores = self.policy.members() @ (self.offered - self.offered[0]).T
            near = scores >= scores.max(axis=1, keepdims=True) - 1e-7 * np.ptp(scores, axis=1, keepdims=True)
            assert (chances <= near.mean(axis=0) + 1e-12).all()  # which is equality, but for ties
        return chances

    @rule()
    def choose(self):
        actions, keywords = self.request()
        chances = self.check_chances(actions, keywords)
        chosen, chance = self.policy.select(actions, **keywords, return_probabilities=True)
        listed = chances[self.owners.index(chosen) if self.is_per_arm else chosen]
        assert chance == pytest.approx(listed, abs=0.1 if self.options["kind"] in ("thompson", "ensemble++") else 1e-12)

    @rule(how=ways)
    def reopen(self, how):
        self.policy = reopened(self.policy, how)

    @rule(count=st.sampled_from([1, 37]), flaw=st.sampled_from([(0, np.nan), (0, 1e200), (-2, np.inf), (-1, -1)]))
    def refuse(self, count, flaw):
        rows, before = self.new_rows(count), pickle.dumps(self.policy)
        rows[-1, flaw[0]], given = flaw[1], rows[0] if count == 1 else rows
        with pytest.raises(ValueError, match=r"x|reward|weight"):
            self.call(self.policy.update, given, given[..., -2])
        assert pickle.dumps(self.policy) == before

    @precondition(lambda self: self.is_per_arm)
    @rule(adds=flags)
    def change_arms(self, adds):
        if adds or len(self.owners) == 1:
            self.policy.add_arm(self.born)
            self.owners, self.born = [*self.owners, self.born], self.born + 1
        else:
            self.policy.remove_arm(arm := self.owners.pop(self.rng.integers(len(self.owners))))
            self.rows[self.rows[:, -3] == arm, -3] = -1


class Fits(Learner):
    """Ridge fits, with forgetting, windows, merging and corrections."""

    tolerance, has_subtracted = 1e-5, False

    def new_options(self):
        options = super().new_options() | ({} if self.is_per_arm else {"kind": self.pick("ensemble", *KINDS)})
        window = self.pick(None, 7, 60) if options["kind"] in ("thompson", "linucb", "greedy") else None
        # An arm's intercept has a prior that forgetting wears down, until a floor that the reference does not have.
        forgetting = self.pick(1, 1, 0.9998 if self.is_per_arm and self.prior == "auto" else 0.97)
        center = self.is_per_arm and not window and self.link == "identity" and self.pick(False, True)
        return options | {"window": window, "forgetting": forgetting, "center": center, "link": self.link}

    @precondition(lambda self: not self.options["window"])
    @rule(count=st.sampled_from([1, 11]), is_alike=flags, combination=st.sampled_from(["", "+", "-"]), how=ways)
    def merge(self, count, is_alike, combination, how):
        prior = self.prior if is_alike else self.other_prior()
        shard, others, rows = self.new_policy(prior), self.new_rows(3), self.new_rows(count)
        subtracts = combination == "-" and self.link == "identity"
        if subtracts or combination == "+":
            self.call(shard.update, others, others[:, -2])
        earlier, shard = shard.statistics(), shard if subtracts else self.new_policy(prior)
        self.call(shard.update, rows, rows[:, -2])
        self.policy.merge(reopened(shard.statistics() - earlier if subtracts else earlier + shard.statistics(), how))
        self.has_subtracted |= subtracts or prior != "auto"  # such a shard subtracts its prior
        self.rows = np.vstack([self.rows, others[: 3 * (combination == "+")], rows])

    def other_prior(self):
        """Under a given λ, sums are known to 1e-8 of it, and to 1e-16 of their size about 0."""
        if self.prior != "auto" or self.origins.max() > 100:
            return "auto"
        if self.units.min() < 1e-3 or self.pick(False, True):
            return "vector"
        if np.ptp(self.units):
            self.tolerance = 5e-3  # a small column's own prior is far below λ
        return "number"

    @precondition(lambda self: not self.options["window"] and self.options["forgetting"] == 1)
    @rule(count=st.sampled_from([1, 5]))
    def correct(self, count):
        late = self.rng.permutation(np.flatnonzero(self.rows[:, -3] >= 0))[:count]
        new = self.new_rewards(self.rng.standard_normal(len(late)))
        self.call(self.policy.correct, self.rows[late], self.rows[late, -2], new)
        self.rows[late, -2] = new

    @precondition(lambda self: self.options["kind"] == "gaussian")
    @rule()
    def grow(self):
        members = self.policy.members()
        self.policy.grow(len(members) + 5)
        assert len(self.policy.members()) == len(members) + 5

    def held_rows(self):
        """With the weights that forgetting has left them."""
        held = self.rows[-(self.options["window"] or len(self.rows)) :].copy()
        held[:, -1] *= self.options["forgetting"] ** np.arange(len(held))[::-1]
        return held

    def reference(self, fit, rows):
        """The shares of the prior that forgetting has left, and any prior that was chosen, are read from `fit`."""
        root = root_of(fit.prior_precisions() if self.prior == "auto" else self.regularization(self.prior), self.dim)
        shares = fit.prior.shares[: self.dim]
        assert (abs(np.log2(shares)) <= 1.5 * (self.options["forgetting"] < 1)).all()
        if self.is_per_arm and self.prior == "auto":
            _, row, target, weight = chosen_prior(self.policy)
            weight = fit.centre.weight - rows[:, -1].sum() if self.options["forgetting"] < 1 else weight
            rows = np.vstack([rows, [*row, 0, target, weight]])
        precision = root.T * shares @ root if self.prior == "matrix" else root.diagonal() ** 2 * shares
        return RidgeFit(rows[:, :-3], rows[:, -2], precision, rows[:, -1], intercept=self.prior == "auto")

    @invariant()
    def agrees(self):
        held, probes, state = self.held_rows(), self.new_probes(), self.policy._state
        state = state.caught_up() if self.is_per_arm and self.options["forgetting"] < 1 else state
        centre = np.average(held[:, -2], weights=held[:, -1]) if self.options["center"] and self.prior != "auto" else 0
        held[:, -2] -= centre
        precisions = state.posteriors(0).fit.prior_precisions()
        tolerance = self.tolerance + self.rounding(precisions, is_subtracted=self.has_subtracted)
        assert self.policy.steps == len(self.rows)
        for place, (means, widths) in enumerate(zip(*self.read(self.policy, probes), strict=True)):
            fit = self.reference(state.posteriors(place).fit, held[held[:, -3] == self.owners[place]])
            assert_allclose(widths, fit.width(probes), rtol=tolerance)
            assert_allclose((means - centre - fit.predict(probes)) / widths, 0, atol=tolerance)


class Clicks(Fits):
    """Between refits a link is near the mode of its posterior, and a refit finds it."""

    link = "logistic"
    lag = 1.0  # in widths

    def set_columns(self, decades, offset):
        """The reference solves normal equations, so only columns that it can centre and scale are hard."""
        super().set_columns(min(decades, 1) if self.prior == "number" else decades, offset * (self.prior == "auto"))

    def new_rewards(self, scores):
        means = CURVES[self.link][0](scores)
        return 1.0 * (self.rng.poisson(means) if self.link == "log" else self.rng.random(len(means)) < means)

    @invariant()
    def agrees(self):
        held, probes, twin = self.held_rows(), self.new_probes(), copy.deepcopy(self.policy)
        twin._state.finish_merge()  # which refits
        assert self.policy.steps == len(self.rows)
        for policy, tolerance in ((twin, 0.02), (self.policy, self.lag)):
            for owner, means, widths in zip(self.owners, *self.read(policy, probes), strict=True):
                rows = held[held[:, -3] == owner]
                scores = linked_scores(policy, self.link, rows[:, :-3], rows[:, -2], rows[:, -1], probes)
                ends = np.minimum(scores + np.outer([-tolerance, tolerance], widths), 700)
                lowest, highest = CURVES[self.link][0](ends)
                assert ((lowest * (1 - 1e-12) <= means) & (means <= highest * (1 + 1e-12))).all()


class Counts(Clicks):
    link = "log"


class Users(Learner):
    """The reference is one ridge regression, with columns for each user. A removed one keeps the prior of that time."""

    def __init__(self, dim, is_per_arm):
        super().__init__(dim, is_per_arm)
        self.owners, self.removed, self.tolerance = [0, 1, 2], {}, 0.0

    def new_policy(self, prior):
        return fe.PerUser(super().new_policy(prior))

    def call(self, method, rows, *rewards):
        method(rows[..., :-3], *rewards, user=rows[..., -3].astype(int).tolist(), weight=rows[..., -1])

    def request(self):
        return self.catalogue, {"user": self.pick(*self.owners)}

    def read(self, policy, probes):
        return [[read(probes, user=user) for user in self.owners] for read in (policy.predict, policy.width)]

    def own_prior(self):
        """The precisions of a user's θ and level, and the row at which that is measured."""
        anchor = self.policy._state.posterior.fit.anchor
        return np.append(self.policy.user_regularization, anchor.weight or 1), anchor.row[: self.dim].copy()

    @precondition(lambda self: self.policy.users and len(self.removed) < 2)
    @rule()
    def remove_user(self):
        self.removed[former := -1 - len(self.removed)] = self.own_prior()
        self.policy.remove_user(user := self.pick(*self.policy.users))
        self.rows[self.rows[:, -3] == user, -3] = former

    @invariant()
    def agrees(self):
        priors, is_auto = dict.fromkeys(self.owners, self.own_prior()) | self.removed, self.prior == "auto"

        def design(X, users):
            own = [np.c_[X - row, np.full(len(X), is_auto)] * np.c_[users == user] for user, (_, row) in priors.items()]
            return np.hstack([X, *own])

        common, own = self.policy.regularization, np.concatenate([precisions for precisions, _ in priors.values()])
        precision = block_diag(common if np.ndim(common) == 2 else common * np.eye(self.dim), np.diag(own))
        rows, probes = self.rows, self.new_probes()
        fit = RidgeFit(design(rows[:, :-3], rows[:, -3]), rows[:, -2], precision, rows[:, -1], intercept=is_auto)
        assert (self.policy.steps, set(self.policy.users)) == (len(rows), set(rows[:, -3]) - set(self.removed))
        asked = design(np.tile(probes, (3, 1)), np.repeat(self.owners, len(probes)))
        means, widths = map(np.ravel, self.read(self.policy, probes))
        self.tolerance = max(self.tolerance, 1e-5 + self.rounding(common))  # a refit works from the θ̂ before it
        assert_allclose(widths, fit.width(asked), rtol=self.tolerance)
        assert_allclose((means - fit.predict(asked)) / widths, 0, atol=self.tolerance)


class Diagonals(Learner):
    """The fit depends on the order of its rows, so the reference learns each in turn."""

    def new_options(self):
        self.prior = "auto" if self.prior == "auto" else "number"
        self.oracle, self.taught = Diagonal(self.dim, 40, None if self.prior == "auto" else RIDGE), 0
        return super().new_options() | {"solver": "diagonal"}

    def new_rows(self, count):
        rows = super().new_rows(count)
        rows[:, :-3] *= self.rng.random((count, self.dim)) < 0.3
        return rows

    def new_catalogue(self):
        return sparse.csr_array(self.offered)

    def call(self, method, rows, *rewards):
        form = self.pick(np.asarray, sparse.csr_array) if rows.ndim == 2 else np.asarray
        super().call(lambda x, *rest, **weight: method(form(x), *rest, **weight), rows, *rewards)

    @invariant()
    def agrees(self):
        for *x, arm, reward, weight in self.rows[self.taught :]:
            if weight:
                self.oracle.update(np.array(x), int(arm), reward, weight)
        self.taught, probes = len(self.rows), self.new_probes()
        means, widths = self.read(self.policy, probes)
        assert self.policy.steps == len(self.rows)
        assert_allclose(means, self.oracle.predict(probes).T[self.owners], rtol=1e-7, atol=1e-7)
        assert_allclose(widths, self.oracle.width(probes).T[self.owners], rtol=1e-7)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(("dim", "examples", "steps"), [(1, 20, 20), (7, 60, 20), (60, 12, 15), (200, 5, 8)])
@pytest.mark.parametrize("is_per_arm", [False, True])
def test_any_mixture_of_ways_to_learn(dim, examples, steps, is_per_arm):
    brief = settings(max_examples=examples, stateful_step_count=steps, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Fits(dim, is_per_arm), settings=brief)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("machine", "dim", "is_per_arm"),
    [
        *((Clicks, 9, False), (Clicks, 3, True), (Counts, 3, False), (Counts, 5, True)),
        *((Users, 1, False), (Users, 6, False), (Diagonals, 100, False), (Diagonals, 12, True)),
    ],
)
def test_any_mixture_in_the_other_fits(machine, dim, is_per_arm):
    brief = settings(max_examples=10, stateful_step_count=12, phases=[Phase.generate])
    run_state_machine_as_test(lambda: machine(dim, is_per_arm), settings=brief)


@pytest.mark.parametrize("link", ["logistic", "log"])
def test_a_correction_is_not_fitted_to_the_rounding_of_offset_columns(link, rng):
    for _ in range(10):
        X, old, means = rng.standard_normal((2, 5)), rng.integers(2, size=2), []
        for rows in (X, X + 1e7):
            (policy := fe.EnsembleSampling(5, link=link)).update(rows, old)
            policy.correct(rows, old, 1 - old)
            means.append(policy.predict(rows))
        assert_allclose(*means, atol=1e-3)


def test_a_repeated_row_is_not_fitted_to_the_rounding_of_offset_columns(rng):
    X, rewards = rng.standard_normal((40, 2)) @ rng.standard_normal((2, 7)), rng.standard_normal(40)
    seen, means = np.r_[np.arange(20), np.zeros(500, int)], []
    for rows in (X, X + 1e7):
        (policy := fe.Greedy(7)).update(rows[seen], (rewards + 5 * (np.arange(40) == 0))[seen])
        means.append(policy.predict(rows))
    assert_allclose(*means, atol=1e-3)


def test_a_difference_of_statistics_keeps_offset_columns_beside_plain_ones(rng):
    for _ in range(10):
        X, rewards = rng.standard_normal((24, 6)) + 1e6 * (np.arange(6) % 2), rng.standard_normal(24)
        (shard := fe.Greedy(6)).update(X[:3], rewards[:3])
        earlier = shard.statistics()
        shard.update(X[3], rewards[3])
        (policy := fe.Greedy(6)).update(X[4:], rewards[4:])
        policy.merge(shard.statistics() - earlier)
        assert_allclose(policy.width(X), ridge_fit(policy, X[3:], rewards[3:]).width(X), rtol=1e-7)


def test_a_diagonal_width_counts_a_new_feature_beside_a_large_one():
    (policy := fe.LinUCB(2, solver="diagonal", regularization=1.0)).update([1e9, 0], 1)
    assert policy.width([1e9, 3]) == pytest.approx(10**0.5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Ctrl-C in a generator's clean-up
@pytest.mark.parametrize(
    ("machine", "kind"),
    [*((Shared, kind) for kind in KINDS), *((Arms, kind) for kind in ("ensemble", "thompson", "linucb", "greedy"))],
)
def test_any_mixture_of_calls(machine, kind):
    brief = settings(max_examples=10, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(lambda: machine(kind), settings=brief)
