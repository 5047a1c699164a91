"""What every policy is in Python: a compiled state behind a lock. Each call checks its input, locks, and calls it."""

import difflib
import functools
import math
import os
import warnings
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar, Self, cast

import numpy as np

from fastens._runtime import (
    ANY_VECTOR,
    FLOAT64,
    INTEGER,
    REAL,
    Array,
    Seed,
    check,
    entry,
    has_users_code,
    is_own,
    new_lock,
    plain_vector,
    uninterrupted,
)
from fastens.actions import Request, serve, visit
from fastens.features import Coding, coding_from_header, coding_to_header, needs_coding
from fastens.fits import LINKS, REWARD_RANGES, TOTAL, WEIGHT, ColumnNames, SparseRows, Statistics, Totals, totals_of
from fastens.policies._layout import DenseLayout, layout_of
from fastens.policies._options import DEFAULTS
from fastens.policies._state import NO_ROWS, UNSAFE, PolicyState
from fastens.storage import (
    FORMAT_VERSION,
    Destination,
    Packer,
    pack,
    pickled_policy,
    reduce_by_name,
    require_sound,
    restore,
    saved_arrays,
    unpack,
    write_archive,
)

NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})
ONE_REQUEST = Request()
Names = dict[str, check.Names]
"""Names of columns that a call has brought, by their field of `ColumnNames`. They are kept only if it succeeds."""

_WORK_AT_ONCE = 2**26  # multiply-adds between two chances to answer Ctrl-C
_MOST_REPEATS = 8  # a member's share of a merged row is split into this many targets, whose sum is close to Gaussian
_SMALL_MODEL = 2**16  # numbers; below this, the array that does not fit is named
_OWN_ATTRIBUTES = {"dim", "_options", "_key", "_is_seeded", "_names", "_coding", "_warned", "_policy", "_center"}
_OWN_ATTRIBUTES |= {"_arms", "_lock", "_state", "_handle", "_learn_row", "_journal", "_user_labels", "_user_places"}
_OWN_ATTRIBUTES |= {"_layout"}
_unseeded: "weakref.WeakSet[BasePolicy]" = weakref.WeakSet()


def warn_of(alerts: int, stacklevel: int = 3) -> None:
    if alerts & UNSAFE:
        message = (
            'Sherman–Morrison has left its safe range and may be inaccurate; solver="auto" or "cholesky" avoids this'
        )
        warnings.warn(message, RuntimeWarning, stacklevel=stacklevel)


class BasePolicy:
    """Construction compiles nothing: the state is built on first use. Private methods need the lock to be held."""

    _kind: ClassVar[str]
    dim: int
    _options: dict[str, Any]
    _layout: DenseLayout
    _key: int  # from which all its streams derive
    _is_seeded: bool
    _names: ColumnNames
    _coding: Coding | None
    _warned: int
    _lock: Any
    _state: Any
    _handle: Any
    _learn_row: Any  # the state's `learn_row`, bound
    _journal: list[Callable[[Any], object]] | None  # what has been learnt since a merge took its copy

    def _set_up(self, dim: int, options: dict[str, Any], key: int, is_seeded: bool, **attributes: Any) -> None:
        settings = {"dim": dim, "_options": options, "_key": key, "_is_seeded": is_seeded, "_names": ColumnNames()}
        settings |= {"_coding": None, "_warned": 0, "_lock": new_lock(), "_layout": layout_of(options)}
        # Python 3.11 reads attributes slowly from an instance's first dict, once that has been asked for.
        blank = dict.fromkeys(("_state", "_handle", "_learn_row", "_journal"))
        object.__setattr__(self, "__dict__", vars(self) | settings | blank | attributes)
        if not is_seeded:
            _unseeded.add(self)

    # What a subclass supplies.

    def _new_dense_state(self) -> Any:
        raise NotImplementedError

    def _new_handle(self, state: Any) -> Any:
        raise NotImplementedError

    def _design(self) -> dict[str, Any]:
        """What a file's header needs to build a policy like this one."""
        raise NotImplementedError

    def _cost(self) -> int:
        """Roughly how many vectors of length d an update touches."""
        raise NotImplementedError

    def _packer(self) -> Packer | None:
        return None

    def _arm_labels(self) -> tuple[Hashable, ...] | None:
        return None

    def _positions(self, labels: Sequence[Hashable] | None) -> list[int]:
        return [0]

    # Options.

    @property
    def steps(self) -> int:
        """The number of rows seen."""
        with self._lock:
            return 0 if self._state is None else self._state.steps

    @property
    def epsilon(self) -> float:
        """The chance of a uniform choice. It is the one option that can be set at any time."""
        return self._options["epsilon"]

    @epsilon.setter
    def epsilon(self, epsilon: float) -> None:
        epsilon = check.number(epsilon, "epsilon", high=1.0)
        with self._lock:
            steps = [] if self._state is None else [lambda: setattr(self._state, "epsilon", epsilon)]
            uninterrupted(lambda: self._options.update(epsilon=epsilon), *steps)

    @property
    def coding(self) -> Coding | None:
        """A reader's `Coding`, or None. Once it is set, frames and dicts go through it, and it is saved too."""
        return self._coding

    @coding.setter
    def coding(self, coding: Coding | None) -> None:
        if coding is not None and not isinstance(coding, Coding):
            raise TypeError(f"coding must be a reader's coding or None, not {type(coding).__name__}")
        with self._lock:
            names = self._names.columns
            if coding is not None and (len(coding.names) != self.dim or names not in (None, coding.names)):
                known = f"dim {self.dim}" if names is None else f"the features {list(names)}"
                raise ValueError(f"the coding gives the features {list(coding.names)}, but the policy has {known}")
            vars(self).update(_coding=coding, _names=self._names._replace(columns=coding.names if coding else names))

    def _fixed_arguments(self) -> dict[str, Any]:
        return {**self._options, "dim": self.dim, "seed": None}

    def __setattr__(self, name: str, value: Any) -> None:
        """Refuse what looks like setting an option, and would do nothing."""
        is_built = "_options" in vars(self)
        if is_built and name[0] != "_" and name not in ("epsilon", "coding"):
            fixed, is_ours = self._fixed_arguments(), is_own(type(self))
            # A subclass's constructor may keep its arguments as attributes, under any names.
            if is_ours or self._state is not None or (name in fixed and name != "seed" and fixed[name] != value):
                close = [name] if name in fixed else difflib.get_close_matches(name, [*DEFAULTS, *fixed], 1, 0.75)
                if close and (name in fixed or name not in vars(self)):
                    advice = {"epsilon": "did you mean epsilon?", "seed": "call reseed"}.get(close[0])
                    raise AttributeError(
                        f"cannot set {name}: {advice or f'{close[0]} is fixed when a policy is built'}"
                    )
        object.__setattr__(self, name, value)

    def reseed(self, seed: Seed = None) -> None:
        """Make new random choices from now on, from the same fit and the same members.

        Parameters
        ----------
        seed
            As for a new policy. With None, each copy of the policy goes on to make choices of its own.

        Examples
        --------
        >>> import copy, numpy as np, fastens as fe
        >>> policy = fe.EnsembleSampling(2, seed=0)
        >>> twin = copy.deepcopy(policy)
        >>> twin.reseed(1)
        >>> np.array_equal(twin.members(), policy.members()), np.array_equal(twin.sample(9), policy.sample(9))
        (True, False)
        """
        stream = np.random.SFC64(check.seed_key(seed)).state["state"]["state"]
        with self._lock:
            self._started().stream, self._is_seeded = stream, seed is not None
            (_unseeded.add if seed is None else _unseeded.discard)(self)

    def _reseed_from_os(self) -> None:
        """For a copy of a policy with no seed, in this process or a forked one."""
        if self._state is None:
            self._key = int.from_bytes(os.urandom(8)) >> 1
        else:
            self._state.stream[:] = np.frombuffer(os.urandom(32), np.uint64)

    # The state.

    @property
    def state(self) -> Any:
        """The policy itself, for your own `@njit` code (see docs/backend.md). Its calls take no lock."""
        self._layout.require_dense("state")
        with self._lock:
            return self._kept_handle()

    def _kept_handle(self) -> Any:
        if self._handle is None:
            self._handle = self._layout.new_handle(self, self._started())
        return self._handle

    def _new_state(self) -> Any:
        """One that has seen no data and is not yet started."""
        return self._layout.new_state(self)

    def _started(self) -> Any:
        if self._state is None:
            state = self._new_state()
            state.start(self._key, 0)
            self._state = state
        return self._state

    def _replace_state(self, state: Any, options: dict[str, Any]) -> None:
        steps = [lambda: vars(self).update(_state=state, _options=options, _learn_row=None, _journal=None)]
        if (handle := self._handle) is not None:
            votes = state.new_vote_counter()
            steps += [lambda: setattr(handle, "votes", votes), lambda: setattr(handle, "state", state)]
        uninterrupted(*steps)

    def _twin(self, state: Any = None) -> Self:
        """The same settings around another state, or around none."""
        twin = object.__new__(type(self))
        fresh = {"_options": dict(self._options), "_lock": new_lock(), "_state": state}
        object.__setattr__(twin, "__dict__", vars(self) | fresh | dict.fromkeys(("_handle", "_learn_row", "_journal")))
        return twin

    # Columns.

    def _aligned(self, values: Any, name: str, field: str, found: Names) -> Any:
        """With its columns in the order of a field of `ColumnNames`."""
        if type(values) is np.ndarray:
            return values
        if self._coding is not None and field == "columns" and needs_coding(values, self._coding):
            return self._coding(values)
        values, names = check.align(values, name, known := getattr(self._names, field))
        if names != known:
            found[field] = names
        return values

    def _rows(self, x: Any, name: str, found: Names) -> Array:
        """One row or a batch."""
        return self._layout.read(self._aligned(x, name, "columns", found), name, (self.dim,), (None, self.dim))

    # Requests.

    def _serve(
        self, actions: Any, request: Request, contexts: Array, found: Names, with_chances: Any, with_scores: Any
    ) -> tuple[Array, Array, Array]:
        """The slates, with a chance and a score for each slot if they are wanted."""
        asker, chances, scores = self._state or self._started(), NO_ROWS, NO_ROWS
        if with_scores is not False and check.flag(with_scores, "return_scores"):
            scores = _table(request.count, request.k)
        extras: tuple[Array, ...] = contexts, scores
        if with_chances is not False and check.flag(with_chances, "return_probabilities"):
            asker, chances = self._kept_handle(), _table(request.count, request.k)
            extras += (chances,)
        slates = serve(actions, request, asker, extras)
        if found:
            self._names = self._names._replace(**found)
        return slates, chances, scores

    def _poll(self, actions: Any, request: Request, contexts: Array) -> Array:
        """The chance of each action, or of each candidate."""
        extras = visit(
            actions,
            request,
            self._kept_handle(),
            lambda n: (contexts, NO_ROWS, _table(request.count, request.width(n))),
        )
        return extras[2] if request.batched else extras[2][0]

    # Learning.

    def _update_one(self, x: Any, arm: int, reward: Any, weight: Any) -> bool:
        """False, with nothing changed, unless this is one plain row with its reward, and both are in range."""
        if type(reward) not in NUMBERS or not (weight is None or type(weight) in NUMBERS):
            return False
        is_array = type(x) is np.ndarray and x.dtype is FLOAT64 and x.ndim == 1  # whose length the state checks
        if (row := x if is_array else plain_vector(x, self.dim)) is None:
            return weight is None and self._layout.update_one(self, x, arm, reward)
        weight = 1.0 if weight is None else weight
        if self._learn_row is None:
            self._learn_row = _row_learner(self._started())
        try:
            alerts = self._learn_row(row, arm, reward, weight)
        except OverflowError:  # an integer beyond the range of floats
            return False
        if self._journal is not None and alerts >= 0:
            self._journal.append(functools.partial(_learn_again, row.copy(), arm, reward, weight))
        if alerts > self._warned:
            self._warn(alerts)
        return alerts >= 0

    def _warn(self, alerts: int, stacklevel: int = 5) -> None:
        fresh, self._warned = alerts & ~self._warned, alerts | self._warned
        warn_of(fresh, stacklevel)

    def _outcomes(self, rewards: Mapping[str, Any], weight: Any, sizes: Callable[[], Array], count: int) -> list[Array]:
        """Each kind of reward and the weights, for `count` rows whose largest magnitudes `sizes` gives."""
        least, greatest = REWARD_RANGES[LINKS.index(link := self._options["link"])]
        columns = []
        for name, given in rewards.items():
            is_shared = count == 1 or name != "reward"
            columns.append(np.broadcast_to(check.floats(given, name, (count,), *[()] * is_shared), count).copy())
            if (outside := np.flatnonzero((columns[-1] < least) | (columns[-1] > greatest))).size:
                wanted, value = "lie in [0, 1]" if greatest == 1 else "not be negative", columns[-1][outside[0]]
                raise ValueError(f"{name} must {wanted} under link={link!r}, but row {outside[0]} is {value}")
        weights = np.ones(count)
        if weight is not None:
            weights *= check.floats(weight, "weight", (count,), ())
            if (negative := np.flatnonzero(weights < 0)).size:
                raise ValueError(f"weight must not be negative, but row {negative[0]} is {weights[negative[0]]}")
            largest = np.max([sizes(), *map(abs, columns)], axis=0)
            check.require_finite(np.sqrt(weights) * largest, "√weight times a row and its reward")
        return [columns[0] if len(columns) == 1 else np.column_stack(columns), weights]

    def _require_correctable(self, count: int) -> None:
        self._layout.require_dense("correct")
        if self._options["forgetting"] < 1 or self._options["window"]:
            raise ValueError("correct needs a policy with no forgetting and no window, where a row keeps its weight")
        if count and not self.steps:
            raise ValueError("correct replaces a reward that was learnt, but the policy has learnt none")

    def _rows_at_once(self) -> int:
        return max(1, _WORK_AT_ONCE // self._layout.row_cost(self))

    def _learn_batch(self, method: str, rows: Callable[[slice], Array], columns: Sequence[Array], found: Names) -> None:
        """Give a method of the state the rows in parts, with their arms, rewards and weights."""
        state, count, step = self._started(), len(columns[0]), self._rows_at_once()
        if method == "correct_rows":
            self._require_correctable(count)

        def teach(target: Any, rows: Callable[[slice], Array] = rows) -> None:
            # A long batch goes to a copy, so that Ctrl-C or a hook's error leaves the policy as it was.
            needs_copy = count > step or target.must_learn_on_copy(count)
            taught = target.copy(count) if needs_copy else target
            for start in range(0, count, step):
                part = slice(start, start + step)
                getattr(taught, method)(rows(part), *(column[part] for column in columns), count * (part.stop >= count))
            if needs_copy:
                target.take(taught)

        self._learn_as(found, lambda: _undone_on_error(state, columns[0], teach, state))
        if self._journal is not None:
            kept = rows(slice(None)).copy()
            self._journal.append(lambda state: teach(state, kept.__getitem__))
        self._warn(state.alerts, 6)

    def _learn_as(self, found: Names, learn: Callable[[], object]) -> None:
        """Keep the names of columns if and only if `learn` takes effect, whenever Ctrl-C comes."""
        before, version = self._names, self._state.version
        try:
            self._names = before._replace(**found)
            learn()
        except BaseException as error:
            if isinstance(error, Exception) or self._state.version == version:
                self._names = before
            raise

    # Shards.

    def statistics(self) -> Statistics:
        """What the data has added to the fit, without the prior, for `merge`. Requests go on while it works.

        Examples
        --------
        >>> import fastens as fe
        >>> policy = fe.Greedy(2)
        >>> policy.update([1, 2], 3)
        >>> policy.statistics().xx.round(6).tolist()
        [[1.0, 2.0], [2.0, 4.0]]
        """
        self._layout.require_dense("statistics")
        with self._lock:
            state, arms, names = self._started().copy(), self._arm_labels(), self._names
        state.prepare_statistics()
        fits = [state.posteriors(arm).fit for arm in range(len(arms or [0]))]
        ranges, recent = state.refitter.columns.table(), np.zeros((0, self.dim + 5))
        if self._options["link"] != "identity":
            recent = state.refitter.history.table(state.steps, self._options["forgetting"])
        rest = {"ranges": ranges, "recent": recent, "steps": state.steps, "arms": arms, "names": names}
        return Statistics(Totals.of_fits(fits, state.origin(), **rest))

    def merge(self, statistics: Statistics) -> None:
        """Learn as if from the rows behind `statistics`. Requests and updates go on while it works.

        Members get fresh noise, with the covariance that those rows would have given. It costs O(d³ + md²),
        and under a link also an update for each of the shard's recent rows.

        Parameters
        ----------
        statistics
            From a policy of the same `dim`, `link`, `forgetting` and columns. Its prior and its exploration may differ.

        Examples
        --------
        >>> import fastens as fe
        >>> shard, whole = fe.Greedy(2), fe.EnsembleSampling(2)
        >>> shard.update([[1, 0], [1, 2]], [1, 3])
        >>> whole.merge(shard.statistics())
        >>> whole.steps
        2
        """
        self._layout.require_dense("merge")
        if self._options["window"]:
            raise ValueError("a policy with a window cannot merge, as it needs each row in order to drop it")
        if not self._try_merge(totals := totals_of(statistics), keeps_lock=False):
            self._try_merge(totals, keeps_lock=True)

    def _try_merge(self, given: Totals, *, keeps_lock: bool) -> bool:
        """Merge into a copy, teach that what was learnt meanwhile, and swap. False if anything else changed."""
        journal: list[Callable[[Any], object]] = []
        options, is_per_arm = self._options, self._arm_labels() is not None
        try:
            with self._lock:
                totals = given.matched(self.dim, options["forgetting"], options["link"], is_per_arm, self._names)
                positions, taught, names = self._positions(totals.arms), self._started().copy(), self._names
                if keeps_lock or self._journal is not None:  # only one merge at a time can have the journal
                    _merge_into(taught, totals, positions)
                    self._learn_as(totals.names._asdict(), lambda: self._state.assign(taught))
                    if self._journal is not None:
                        self._journal.append(lambda state: _merge_into(state, totals, positions))
                    self._warn(taught.alerts)
                    return True
                self._journal = journal
            _merge_into(taught, totals, positions)
            with self._lock:
                if self._journal is not journal or self._names not in (names, totals.names):
                    return False
                for teach in journal:
                    teach(taught)
                if taught.steps != self._state.steps + totals.steps:  # rows have come through `state`
                    return False
                self._learn_as(totals.names._asdict(), lambda: self._state.assign(taught))
                self._warn(taught.alerts)
                return True
        finally:
            with self._lock:
                if self._journal is journal:
                    self._journal = None

    # Files and pickles.

    def save(self, path: Destination) -> None:
        """Write the whole state for `fastens.load`. Under a link or a window, that includes the recent rows.

        Parameters
        ----------
        path
            A path, which is replaced atomically, or a binary file.

        Examples
        --------
        >>> import io, fastens as fe
        >>> fe.Greedy(2).save(file := io.BytesIO())
        >>> fe.load(file).dim
        2
        """
        with self._lock:
            self._started().settle()
            header, state = self._design() | self._header(), self._state.copy()
        header["coding"] = header["coding"] and coding_to_header(header["coding"])
        try:
            require_sound(state)
        except ValueError as error:
            raise ValueError(f"the policy is not saved, as it could not be loaded: {error}") from None
        write_archive(path, self._kind, header, dict(saved_arrays(state)))

    def _header(self) -> dict[str, Any]:
        return {"key": self._key, "seeded": self._is_seeded, "coding": self._coding, **self._names._asdict()}

    def _load(self, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        self._key = check.integer(header["key"], "key", low=0, high=2**63 - 1)
        self._is_seeded, self._names = check.flag(header["seeded"], "seeded"), ColumnNames.from_header(header, self.dim)
        self.coding = None if header["coding"] is None else coding_from_header(header["coding"])
        self._restore(arrays, is_upgraded="upgraded" in header)
        if self._is_seeded:
            _unseeded.discard(self)
        else:
            self._reseed_from_os()
        return self

    def _require_held(self, arrays: Mapping[str, Array], count: int) -> None:
        """A short file or pickle must not have `count` huge models built on the word of its header."""
        held = sum(array.size for array in arrays.values())
        if not self._layout.keeps_sparse and count * self.dim * self._cost() > max(_SMALL_MODEL, held):
            raise ValueError("its header describes a larger model than its arrays hold")

    def _check_options(self) -> None:
        """Those of a pickle, which no constructor has seen."""

    def _restore(self, arrays: Mapping[str, Array], *, is_upgraded: bool) -> None:
        if arrays or not is_upgraded:
            (state := self._new_state()).make_room_to_restore(arrays)
            restore(state, arrays, is_upgraded=is_upgraded)
            state.resume()
            self._state = state

    __reduce_ex__ = reduce_by_name

    def __getstate__(self) -> dict[str, Any]:
        """A subclass's own attributes, and under "fastens" a file's header and arrays."""
        with self._lock:
            state, packed = self._state, None
            if state is not None:
                extent, packer = entry(state, type(state).settle)(), self._packer()
                packed = packer.pack(state, extent) if packer else pack(dict(saved_arrays(state)))
            header = {"version": FORMAT_VERSION, **self._pickled_design(), **self._header()}
            own = {name: value for name, value in vars(self).items() if name not in _OWN_ATTRIBUTES}
        return own | {"fastens": (header, packed)}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        header, arrays, own = pickled_policy(pickled, type(self))
        names = ColumnNames(header["columns"], header["context_columns"], header["action_columns"])
        vars(self).update(own)
        self._set_up_pickled(header)
        vars(self).update(_names=names, _coding=header["coding"])
        if isinstance(arrays, tuple) and (packer := self._packer()) and (state := packer.unpack(*arrays)):
            entry(cast(PolicyState, state), PolicyState.resume)()
            self._state = state
        else:
            if header["version"] == FORMAT_VERSION:
                self._check_options()
            if arrays := unpack(*arrays) if isinstance(arrays, tuple) else arrays:
                getattr(self, "_policy", self)._require_held(arrays, len(self._arm_labels() or [0]))
                self._restore(arrays, is_upgraded="upgraded" in header)
        if not self._is_seeded:
            self._reseed_from_os()

    def _pickled_design(self) -> dict[str, Any]:
        """As `_design`, but a pickle can hold any object, and does not call the constructor."""
        raise NotImplementedError

    def _set_up_pickled(self, header: Mapping[str, Any]) -> None:
        raise NotImplementedError


def magnitudes(rows: Array | SparseRows) -> Array:
    return rows.magnitudes() if isinstance(rows, SparseRows) else np.maximum(rows.max(axis=1), -rows.min(axis=1))


def _table(rows: int, columns: int) -> Array:
    check.require_memory(8 * rows * columns, "a number for each request and action")
    return np.zeros((rows, columns))


def _row_learner(state: Any) -> Callable[..., int]:
    learn = entry(state, type(state).learn_row, ANY_VECTOR, INTEGER, REAL, REAL)
    if not has_users_code(state):
        return learn
    return lambda x, arm, reward, weight: _undone_on_error(state, [arm], learn, x, arm, reward, weight)


def _learn_again(x: Array, arm: int, reward: float, weight: float, state: Any) -> None:
    _row_learner(state)(x, arm, reward, weight)


def _undone_on_error(state: Any, arms: Any, learn: Callable[..., Any], *arguments: Any) -> Any:
    """A user's hook may raise when the fit has already taken its row. The whole update is then taken back."""
    changed = state.memory_changed_by(arms) if has_users_code(state) else []
    kept = [(words, part, words[part].copy()) for words, part in changed]
    try:
        return learn(*arguments)
    except Exception:
        for words, part, values in kept:
            words[part] = values
        version = state.version
        state.resume()
        state.version = version  # by which `_learn_as` knows that nothing was learnt
        raise


def _merge_into(state: Any, totals: Totals, positions: Sequence[int]) -> None:
    """Learn from a few rows that have each arm's sums. `positions` gives the state's arm for each."""
    dim = totals.dim
    weights, rewards = totals.grams[:, dim, dim, 0], totals.grams[:, dim, -1, 0]
    weight = max(weights.sum(), 0.0)
    origin = state.begin_merge(totals.steps, totals.ranges, rewards.sum() / weight if weight else 0.0, weight)
    for arm in np.flatnonzero(totals.counts).tolist():
        rows, mass = totals.rows(arm), float(totals.masses[arm])
        rows[:, -1] -= origin * rows[:, dim]
        noise = math.hypot(*rows[dim:, -1]) / math.sqrt(max(mass - dim, 1.0))
        repeats = 1 if state.refitter.refits() else int(min(max(mass // dim, 1), _MOST_REPEATS))
        rows = rows[np.argsort(-abs(rows[:, dim]))]  # a first constant near 0 would put the running mean far away
        rows = np.tile(rows[rows.any(axis=1)] / math.sqrt(repeats), (repeats, 1))
        weight = max(weights[arm], 0.0) or mass * (totals.link == "identity")
        state.merge(positions[arm], rows, noise, int(totals.counts[arm]), mass, weight)
    step = max(1, _WORK_AT_ONCE // (dim + 32) ** 2)
    for start in range(0, len(totals.recent), step):
        part = totals.recent[start : start + step]
        arms = np.take(positions, part[:, -1].astype(int)).astype(np.int64)
        state.merge_recent(part[:, :dim].copy(), arms, part[:, dim + TOTAL].copy(), part[:, dim + WEIGHT].copy())
    state.finish_merge()


def _reseed_after_fork() -> None:
    for policy in list(_unseeded):
        policy._reseed_from_os()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reseed_after_fork)
