"""Whatever is done to a saved file, `load` gives a ValueError or something usable, in little memory."""

import copy
import io
import json
import pickle
import tracemalloc
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastens as fe
from tests.policies.kinds import KINDS

ROWS = np.random.default_rng(1).standard_normal((7, 3))
TABLE = pd.DataFrame({"colour": list("rgbrgbr"), "size": ROWS[:, 0]})
SAMPLES = Path(__file__).parents[1] / "formats"
RELEASED = [*sorted(SAMPLES.glob("v1/*.fastens")), *sorted(SAMPLES.glob("v2/*.fastens"))]
WORDS = [None, True, "", "auto", "cholesky", "sherman-morrison", "log", "gaussian", "linucb", "per-arm", "policy"]
COUNTS = [-1, 0, 1, 2, 3, 4, 63, 64, 65, 3000, 10**6, 2**40, 2**62 - 1, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 0.5, 1e-6, 5e-324, 1e-300, 1e99, 1e308, -1e308, np.inf, np.nan]
NESTED = [[], [[]], [1, 2, 3], ["a", "a", "b"], {}, {"type": 1}, {"type": "GrowingSize", "multiplier": 1e4}]
JUNK = [*WORDS, *COUNTS, *REALS, *NESTED, 10**400]
MOST_BYTES = 10**8


def policy(kind, folder, arms=None, dim=3, **options):
    made = KINDS[kind](dim, **{"regularization": 0.7, "seed": 4} | options)
    made = made if arms is None else fe.PerArm(made, arms)
    rows = np.resize(ROWS, (7, dim))
    for turn in range(70):
        chosen = made.select(rows if arms is None else rows[turn % 7])
        made.update(*((rows[chosen],) if arms is None else (rows[turn % 7], chosen)), turn % 3 / 2)
    return made


def coding(folder, **options):
    TABLE.to_csv(folder / "table.csv", index=False)
    return fe.data.read_actions(folder / "table.csv", **options).coding


def coded(folder):
    found = coding(folder)
    made = policy("greedy", folder, dim=len(found.names))
    made.coding = found
    return made


def per_user(folder):
    (made := fe.PerUser(fe.ThompsonSampling(3, seed=4))).update(ROWS, ROWS[:, 0], user=list("abcabca"))
    made.remove_user("b")
    return made


def catalogue(folder):
    made = fe.FiniteActions(pd.DataFrame(ROWS, columns=list("abc")))
    made.discard(2)
    return made


def comparison(folder):
    policies, bandit = {"a": fe.Greedy(3), "b": fe.Greedy(3, epsilon=0.5)}, fe.LinearBandit(ROWS, ROWS[0])
    return fe.compare(policies, bandit, horizon=9, runs=2, seed=1, trace=True, observe=lambda p, _: {"θ": p.theta})


MAKERS = {
    **{kind: partial(policy, kind) for kind in KINDS},
    **{
        f"per-arm {kind}": partial(policy, kind, arms=["a", ("b", 1), 2]) for kind in ("ensemble", "thompson", "linucb")
    },
    "growing": partial(policy, "gaussian", ensemble_size=fe.GrowingSize(2), scale=fe.ConfidenceScale()),
    "tuned": partial(policy, "ensemble", regularization="auto", forgetting=0.9, scale=[2, 1]),
    "prior": partial(policy, "thompson", regularization=np.eye(3) + 1, prior_mean=ROWS[0]),
    "wide": partial(policy, "ensemble", dim=65),
    "linked": partial(policy, "thompson", regularization="auto", link="logistic"),
    "window": partial(policy, "thompson", window=20),
    "per-arm linked": partial(policy, "ensemble", arms=3, regularization="auto", link="log", forgetting=0.95),
    "per-arm window": partial(policy, "linucb", arms=3, regularization="auto", window=20),
    "per-user": per_user,
    "diagonal": partial(policy, "thompson", arms=3, regularization="auto", solver="diagonal"),
    "lone diagonal": partial(policy, "ensemble", solver="diagonal"),
    "coded": coded,
    "statistics": lambda folder: policy("greedy", folder, forgetting=0.9).statistics(),
    "per-arm statistics": lambda folder: policy("linucb", folder, arms=3).statistics(),
    "linked statistics": lambda folder: policy("thompson", folder, link="logistic").statistics(),
    "catalogue": catalogue,
    "coding": partial(coding, kernel=4),
    "kernel": lambda folder: fe.KernelFeatures(ROWS, size=4, seed=0),
    "result": lambda folder: comparison(folder)["a"],
    "comparison": comparison,
}


def contents(source, folder):
    if isinstance(source, str):
        MAKERS[source](folder).save(source := folder / "saved")
    with np.load(source) as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("header.json")), arrays


def packed(header, arrays):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("header.json", json.dumps(header))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)
    return file


def pick(rng, items):
    return copy.deepcopy(items[rng.integers(len(items))])


def entries(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree[:4]):
        yield tree, key
        if isinstance(value, dict | list):
            yield from entries(value)


def damage(rng, header, arrays):
    """Make one edit, and say what it was."""
    if not arrays or rng.random() < 0.35:
        places = list(entries(header))
        tree, key = places[rng.integers(len(places))]
        if rng.random() < 0.1:
            return key, tree.pop(key), "dropped"
        is_number = type(tree[key]) in (int, float) and rng.random() < 0.7
        tree[key] = pick(rng, (COUNTS if type(tree[key]) is int else REALS) if is_number else JUNK)
        return key, tree[key]
    array = arrays[name := pick(rng, sorted(arrays))]
    if array.size and rng.random() < 0.75:
        arrays[name], value = array.copy(), pick(rng, REALS if array.dtype.kind == "f" else COUNTS)
        arrays[name].flat[pick(rng, [slice(None), rng.integers(array.size)])] = np.array(value).astype(array.dtype)
        return name, value
    rows = np.atleast_1d(array)
    shapes = [rows[:0], rows[1:], rows[..., 1:], array[None], array.ravel(), array.T, np.concatenate([rows, rows])]
    arrays[name] = pick(rng, [*shapes, *(array.astype(kind) for kind in ("f4", "i1", "u8", bool, ">f8"))])
    return name, arrays[name].dtype, arrays[name].shape


def use_policy(loaded):
    rows, is_per_arm, steps = np.resize(ROWS, (7, loaded.dim)), isinstance(loaded, fe.PerArm), loaded.steps
    known, actions = (loaded.arms, rows[0]) if is_per_arm else (range(7), fe.FiniteActions(rows))
    for turn in range(70):
        chosen = loaded.select(actions)
        assert chosen in known
        loaded.update(rows[turn % 7], *[chosen] * is_per_arm, turn % 3 / 2)
    assert loaded.steps == steps + 70
    slate, _ = loaded.rank(actions, 1, candidates=list(known)[-2:], return_probabilities=True)
    assert slate[0] in known
    assert len(loaded.probabilities(actions)) == len(known)
    assert loaded.predict(rows).shape == loaded.width(rows).shape
    if is_per_arm:
        loaded.add_arm("late")
        loaded.remove_arm(known[0])


def use_per_user(loaded):
    rows = np.resize(ROWS, (7, loaded.dim))
    for turn, user in enumerate([*loaded.users, "late"] * 9):
        loaded.update(rows[loaded.select(rows, user=user)], turn % 3 / 2, user=user)
    loaded.remove_user(loaded.users[0])
    assert len(loaded.probabilities(rows, user="stranger")) == len(loaded.width(rows, user="stranger")) == 7


def use(loaded):
    assert repr(loaded)
    if isinstance(loaded, fe.PerUser):
        use_per_user(loaded)
    elif isinstance(loaded, fe.PerArm | fe.extend.Policy):
        use_policy(loaded)
    elif isinstance(loaded, fe.FiniteActions):
        assert loaded.append(np.ones(loaded.dim))[0] in loaded.rank(np.ones(loaded.dim), len(loaded), pad=-1)
    elif isinstance(loaded, fe.Statistics):
        taught = fe.Greedy(loaded.dim, forgetting=loaded._totals.forgetting, link=loaded._totals.link)
        taught = fe.PerArm(taught, loaded.arms) if loaded.arms else taught
        if refusal(taught.merge, loaded) is None:
            use_policy(pickle.loads(pickle.dumps(taught)))
    elif hasattr(loaded, "to_frame"):
        assert len(loaded.to_frame()) > 0
    else:  # a map of features, which may have been given other columns
        refusal(loaded, ROWS if isinstance(loaded, fe.KernelFeatures) else TABLE)


def refusal(call, argument):
    try:
        call(argument)
    except ValueError as error:
        return error
    return None


def try_damaged(rng, header, arrays):
    header, arrays = copy.deepcopy(header), dict(arrays)
    edits = [damage(rng, header, arrays) for _ in range(pick(rng, [1, 1, 2]))]
    return opens(packed(header, arrays), edits)


def damage_bytes(rng, content):
    """Half of the time near the start or the end, where headers and directories are."""
    start = int(pick(rng, [*rng.integers(len(content), size=2), *rng.integers(130, size=2) * [1, -1]])) % len(content)
    length = pick(rng, [1, 1, 2, 8, 200])
    flipped = bytes([content[start] ^ 1 << rng.integers(8)])
    new = pick(rng, [flipped, flipped, rng.bytes(length), bytes(length), b"\xff" * length, b"9" * length])
    stop = pick(rng, [*[start + len(new)] * 6, start, len(content)])
    return content[:start] + new + content[stop:], (start, stop, new)


def try_damaged_bytes(rng, content):
    """Of the archive, or of one member in an archive whose checksums are right."""
    if rng.random() < 0.5:
        content, edit = damage_bytes(rng, content)
        return opens(io.BytesIO(content), edit)
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        members = {name: source.read(name) for name in source.namelist()}
        members[name], edit = damage_bytes(rng, members[name := pick(rng, list(members))])
        for member in members.items():
            archive.writestr(*member)
    return opens(file, (name, edit))


def opens(file, edits):
    """Fails unless the file is usable, or is refused."""
    opened = []
    try:
        tracemalloc.start()
        error = refusal(lambda file: opened.append(fe.load(file)), file)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < MOST_BYTES or "window" in str(edits)  # whose room is reserved at once, but not touched
        assert error is None or str(error).startswith("cannot load")
        assert "MemoryError" not in str(error) or "window" in str(edits)  # which `peak` would not show
        for loaded in opened:  # any finite fit opens, and some are too large to score with
            error = refusal(use, loaded)
            assert error is None or "has overflowed" in str(error)
    except BaseException as failure:
        failure.add_note(f"after the edits {edits}")
        raise
    finally:
        tracemalloc.stop()
    return bool(opened)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "source",
    [*MAKERS, *RELEASED],
    ids=lambda source: source if source in MAKERS else f"{source.parent.name} {source.stem}",
)
@pytest.mark.slow
def test_a_damaged_file_is_refused_or_usable(source, tmp_path, rng):
    header, arrays = contents(source, tmp_path)
    use(fe.load(packed(header, arrays)))
    assert not all([try_damaged(rng, header, arrays) for _ in range(25)])  # noqa: C419 (each is a test)
    assert not all([try_damaged_bytes(rng, packed(header, arrays).getvalue()) for _ in range(6)])  # noqa: C419


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("source", ["gaussian", "wide", "window", "per-arm linked", "per-user", "diagonal"])
@pytest.mark.slow
def test_no_count_or_index_is_trusted(source, tmp_path):
    header, arrays = contents(source, tmp_path)
    edits = [(name, value) for name in arrays if arrays[name].dtype.kind == "i" for value in (-1, 1, 65, 2**62 - 1)]
    edited = (arrays | {name: np.full(arrays[name].shape, value).astype(arrays[name].dtype)} for name, value in edits)
    assert {opens(packed(header, new), edit) for new, edit in zip(edited, edits, strict=True)} == {True, False}


@pytest.mark.parametrize("source", ["ensemble", *sorted(SAMPLES.glob("v[12]/ensemble.fastens"))], ids=["3", "1", "2"])
@pytest.mark.parametrize(("dim", "members"), [(3000, 11), (3, 10**6)])
def test_no_large_model_is_built_on_the_word_of_a_header(source, dim, members, tmp_path):
    header, arrays = contents(source, tmp_path)
    header["dim"], header["options"]["ensemble_size"] = dim, members
    with pytest.raises(ValueError, match="larger model than its arrays"):
        fe.load(packed(header, arrays))


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_no_member_is_unpacked(method):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr("header.json", b" " * 10**6)
    with pytest.raises(ValueError, match="members are compressed"):
        fe.load(file)


def test_no_bytes_are_read_as_many_members(tmp_path):
    with zipfile.ZipFile(file := packed(*contents("catalogue", tmp_path)), "a") as archive:
        archive.writestr("padding.npy", bytes(10**4))
        archive.filelist += archive.filelist[-1:] * 100
    with pytest.raises(ValueError, match="longer than the whole"):
        fe.load(file)


@pytest.mark.parametrize("source", ["gaussian", "wide", "window", "per-arm ensemble", "per-user", "diagonal"])
def test_a_pickle_with_damaged_arrays_is_refused(source, tmp_path, rng):
    """The first two take the quick route, which trusts their counts."""
    made = MAKERS[source](tmp_path)
    content, arrays = pickle.dumps(made), made.__getstate__()["fastens"][1][1]
    for place in content.index(arrays) + rng.integers(len(arrays), size=100):
        damaged = bytearray(content)
        damaged[place] ^= 1 << rng.integers(8)
        with pytest.raises(ValueError, match="pickle is damaged"):
            pickle.loads(damaged)


@pytest.mark.parametrize("is_used", [False, True])
@pytest.mark.parametrize(
    ("name", "value"), [("dim", 0), ("ensemble_size", 0), ("regularization", -1.0), ("epsilon", np.nan)]
)
def test_a_pickle_with_a_damaged_option_is_refused(name, value, is_used, tmp_path):
    state = (policy("ensemble", tmp_path) if is_used else KINDS["ensemble"](3)).__getstate__()
    header = state["fastens"][0]
    (header if name == "dim" else header["options"])[name] = value
    with pytest.raises(ValueError, match=name):
        fe.unpickle("EnsembleSampling").__setstate__(state)


def test_no_large_model_is_built_on_the_word_of_a_pickle(tmp_path):
    state = policy("ensemble", tmp_path).__getstate__()
    state["fastens"][0]["dim"] = 3000
    with pytest.raises(ValueError, match="larger model than its arrays"):
        fe.unpickle("EnsembleSampling").__setstate__(state)
