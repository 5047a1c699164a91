"""`compare`: several policies on the same instances and noise."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fastens._runtime import Array, PathLike, Seed, check, require_extra
from fastens.environments import Source
from fastens.experiments.problems import example_of
from fastens.simulation import (
    Band,
    Drawing,
    PolicyLike,
    Result,
    Summary,
    count_runs,
    draw_results,
    final_values,
    make_job,
    paired_difference,
    result_contents,
    result_from_contents,
    simulate,
)
from fastens.storage import reduce_by_name, write_archive

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Comparison(Mapping[str, Result]):
    """Results by name, as `compare` returns them. Run i of each met the same instance and the same noise.

    Parameters
    ----------
    results : dict
        From names to results with the same runs and checkpoints.
    metric : str
        The figure that printing it shows, as for `Result.summary`. It is not saved to a file.

    Examples
    --------
    >>> import fastens as fe
    >>> bandit = fe.LinearBandit([[1, 0], [0, 1]], theta=[1, 0])
    >>> fe.compare({"greedy": fe.Greedy(2)}, bandit, horizon=10, runs=3)["greedy"].regret.shape
    (3, 10)
    """

    __reduce_ex__ = reduce_by_name
    _metric = "regret"  # for pickles that have none

    def __init__(self, results: Mapping[str, Result], *, metric: str = "regret") -> None:
        self._results, self._metric = dict(results), metric

    def __getitem__(self, name: str) -> Result:
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        return repr(self.summary(metric=self._metric))

    def summary(self, *, baseline: str | None = None, metric: str = "regret", confidence: float = 0.95) -> Summary:
        """Each result's summary, and how far it differs from a baseline, as a dict of dicts that prints as a table.

        `difference` is the mean over runs of the metric less the baseline's. If `baseline` is given,
        `difference_low` and `difference_high` bound Student's interval for it, which takes that mean as normal.

        Parameters
        ----------
        baseline : str, optional
            The name of a result; by default the first.
        metric : str
            As for `Result.summary`.
        confidence : float
            The level of each interval.

        Examples
        --------
        >>> import fastens as fe
        >>> policies = {"ensemble": fe.EnsembleSampling(2), "random": fe.Greedy(2, epsilon=1.0)}
        >>> results = fe.compare(policies, fe.LinearBandit([[1, 0], [0, 1]], [1, 0]), horizon=500, runs=20, seed=0)
        >>> results.summary(baseline="random")["ensemble"]["difference_high"] < 0
        True
        """
        name = next(iter(self)) if baseline is None else check.choice(baseline, "baseline", self)
        reference, table = final_values(self[name], metric), Summary()
        for name, result in self.items():
            paired = paired_difference(
                final_values(result, metric), reference, None if baseline is None else confidence
            )
            table[name] = Summary(result.summary(metric=metric) | paired)
        return table

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        metric: str = "regret",
        band: Band = "se",
        spread: bool = False,
        logx: bool = False,
        logy: bool = False,
        **line: Any,
    ) -> "Axes":
        """Draw every result on one pair of axes, and return them.

        Parameters
        ----------
        ax, metric, band, spread, logx, logy, **line
            As for `Result.plot`.

        Examples
        --------
        >>> import fastens as fe
        >>> results = fe.compare({"greedy": fe.Greedy(1)}, fe.LinearBandit([[1], [2]], [1]), horizon=10)
        >>> results.plot(metric="reward").get_ylabel()
        'average reward so far'
        """
        return draw_results(self.items(), ax, Drawing(metric, band, logx, logy, line), spread)

    def to_frame(self) -> Any:
        """The results' frames one below another, with a column for the policy.

        Examples
        --------
        >>> import fastens as fe
        >>> results = fe.compare({"greedy": fe.Greedy(1)}, fe.LinearBandit([[1], [2]], [1]), horizon=10)
        >>> list(results.to_frame())
        ['policy', 'run', 'step', 'regret', 'reward']
        """
        frames = {name: result.to_frame() for name, result in self.items()}
        return join_frames(frames, names=["policy"]).reset_index(0).reset_index(drop=True)

    def save(self, path: PathLike) -> None:
        """Write it atomically, for `fastens.load`.

        Parameters
        ----------
        path : path or binary file

        Examples
        --------
        >>> import io, fastens as fe
        >>> results = fe.compare({"greedy": fe.Greedy(1)}, fe.LinearBandit([[1], [2]], [1]), horizon=10)
        >>> results.save(file := io.BytesIO())
        >>> list(fe.load(file))
        ['greedy']
        """
        parts = [result_contents(result, f"{number}.") for number, result in enumerate(self.values())]
        arrays = {name: array for _, part in parts for name, array in part.items()}
        headers = [header | {"name": name} for name, (header, _) in zip(self, parts, strict=True)]
        write_archive(path, "comparison", {"results": headers}, arrays)


def join_frames(frames: Any, **options: Any) -> Any:
    """Those of results, of which only the ones with a run that ended early have the column `stopped`."""
    frame = require_extra("pandas", "data").concat(frames, **options)
    if "stopped" in frame:
        frame["stopped"] = frame["stopped"].fillna(frame["step"].max()).astype(np.int64)
    return frame


def comparison_from_contents(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Comparison:
    results = [result_from_contents(part, arrays, f"{number}.") for number, part in enumerate(header["results"])]
    if len({result.regret.shape for result in results}) != 1:
        raise ValueError("its results disagree on the number of runs or checkpoints")
    return Comparison({result.name: result for result in results})


def compare(
    policies: Mapping[str, PolicyLike],
    environment: Source,
    *,
    horizon: int,
    runs: int | None = None,
    seed: Seed = None,
    **options: Any,
) -> Comparison:
    """`simulate` each of several policies, with the same instance and the same noise in run i of all.

    Luck that the policies share then cancels in their differences, so fewer runs tell them apart.

    Parameters
    ----------
    policies : dict
        From names to policies, or to functions that make plain Python ones.
    environment, horizon, runs, seed, **options
        As for `simulate`.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> import numpy as np, fastens as fe
    >>> policies = {"small": fe.EnsembleSampling(3, ensemble_size=2), "default": fe.EnsembleSampling(3)}
    >>> results = fe.compare(policies, fe.LinearBandit(np.eye(3), [0, 1, 0]), horizon=100, runs=4, seed=0, delay=2)
    >>> results["small"].regret.shape
    (4, 100)
    """
    if not isinstance(policies, Mapping) or not all(isinstance(name, str) for name in policies):
        raise TypeError("policies must be a dict from names, as text, to policies")
    if not policies:
        raise ValueError("policies is empty")
    if seed is None or isinstance(seed, np.random.Generator | np.random.BitGenerator | np.random.RandomState):
        seed = check.seed_key(seed)  # a generator would give each policy another seed
    example, runs = example_of(environment), count_runs(environment, runs)
    rules = {name: options[name] for name in ("record", "metrics", "trace", "warm_start") if name in options}
    for policy in policies.values():  # refuse a bad pairing before any policy runs
        job = make_job(policy, example, horizon=horizon, runs=runs, seed=seed, **rules)
    check.require_memory(8 * len(policies) * runs * job.values_per_run(example), f"recording {len(policies)} policies")
    results = {}
    for name, policy in policies.items():
        try:
            results[name] = simulate(policy, environment, horizon=horizon, runs=runs, seed=seed, **options)
        except Exception as error:
            if hasattr(error, "__notes__"):  # which give its run and round
                error.add_note(f"with the policy {name!r}")
            raise
        results[name].name = name
    return Comparison(results)
