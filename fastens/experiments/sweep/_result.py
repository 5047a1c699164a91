"""The tables and plots of a sweep."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastens._runtime import Array, PathLike, check, plot_text, require_extra
from fastens.experiments._compare import Comparison, join_frames
from fastens.experiments.sweep._manifest import digest
from fastens.experiments.sweep._store import Store
from fastens.simulation import (
    Band,
    Drawing,
    Result,
    draw_results,
    final_values,
    format_table,
    paired_difference,
    rename_taken,
)
from fastens.storage import reduce_by_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_LOG_RANGE = 20  # an option whose values span this factor gets a logarithmic axis


class Rows(list[dict[str, Any]]):
    """A list of dicts that prints as a table."""

    __reduce_ex__ = reduce_by_name

    def __repr__(self) -> str:
        return format_table(self)


class Sweep:
    """The results of the sweep that last ran in a folder.

    A cell is one setting of a policy on one problem. `cells` has a dict for each: the policy's name, the
    environment's name and the spec's options, None where not given. `sweep[i]` reads the `Result` of `cells[i]`; none
    is kept in memory. `spec`, `seed` and `versions` are those that the sweep ran with.

    Parameters
    ----------
    folder : path
        One that `sweep` has written, in any format version.

    Examples
    --------
    >>> import tempfile, fastens as fe
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = fe.sweep({"horizon": 50, "runs": 3, "record": 2, "policy": {"kind": "ensemble"}}, out=folder)
    ...     fe.Sweep(folder)[0].regret.shape
    (3, 2)
    """

    __reduce_ex__ = reduce_by_name

    def __init__(self, folder: PathLike) -> None:
        self._show(Store.open(folder))

    def _show(self, store: Store) -> None:
        self._store, self.folder = store, store.folder
        self.spec, self.versions = copy.deepcopy(store.manifest.spec), dict(store.manifest.versions)
        self.seed: int = self.spec["seed"]
        self.cells: list[dict[str, Any]] = Rows(dict(cell.row) for cell in store.manifest.cells)
        self._varying = varying(self.cells)

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, cell: int) -> Result:
        return self._result(range(len(self))[check.integer(cell, "cell", low=-(2**62))], final=False, traced=True)

    def __repr__(self) -> str:
        return f"Sweep({str(self.folder)!r}, {len(self)} cells of {self._store.runs} runs)"

    @property
    def names(self) -> list[str]:
        """The name of each cell's result, made of its policy and the options that tell it from the others."""
        return [cell_name(cell, ["policy", *self._varying]) for cell in self.cells]

    def summary(
        self, *, baseline: str | Mapping[str, Any] | None = None, metric: str = "regret", confidence: float = 0.95
    ) -> list[dict[str, Any]]:
        """Each cell with its figures at the horizon, as a list of dicts that prints as a table.

        Parameters
        ----------
        baseline : str or dict, optional
            A policy's name, or values of columns, such as `{"policy": "thompson", "regularization": 1}`. Each cell
            then has its paired difference from the baseline, as in `Comparison.summary`. Where several cells fit,
            the baseline is the one that agrees with the cell in whatever tells those apart, such as the problem.
        metric, confidence
            As for `Comparison.summary`.

        Examples
        --------
        >>> import tempfile, fastens as fe
        >>> spec = {"horizon": 50, "runs": 3, "delay": [0, 10], "policy": {"kind": "ensemble"}}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fe.sweep(spec, out=folder).summary(baseline={"delay": 0})[0]["difference"]
        0.0
        """
        baselines = {} if baseline is None else self._baselines(baseline)
        references = {n: final_values(self._result(n, final=True), metric) for n in set(baselines.values())}
        rows = Rows()
        for number, cell in enumerate(self.cells):
            result = self._result(number, final=True)
            rows.append(cell | result.summary(metric=metric) | {"policy": cell["policy"]})
            if baselines:
                rows[-1] |= paired_difference(final_values(result, metric), references[baselines[number]], confidence)
        return rows

    def best(self, metric: str = "regret", *, maximize: bool | None = None) -> Comparison:
        """The best setting of each policy on each problem, by the metric's mean at the horizon.

        A problem is a setting of the environment, `delay`, `batch` and `warm_start`, and policies go by their names.
        The winners were chosen on these very runs, which flatters them: confirm them under another seed.

        Parameters
        ----------
        metric : str
            As for `Result.summary`.
        maximize : bool, optional
            Whether more is better; by default only for "reward".

        Examples
        --------
        >>> import tempfile, fastens as fe
        >>> spec = {"horizon": 500, "runs": 5, "policy": {"kind": "greedy", "epsilon": [0.1, 1]}}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     list(fe.sweep(spec, out=folder).best())
        ['greedy, epsilon=0.1']
        """
        sign = -1 if (metric == "reward" if maximize is None else check.flag(maximize, "maximize")) else 1
        rivals: dict[str, list[tuple[float, int]]] = {}
        for number, cell in enumerate(self._store.manifest.cells):
            group = digest([cell.row["policy"], cell.row["environment"], cell.setting | {"policy": None}])
            loss = sign * final_values(self._result(number, final=True), metric).mean()
            rivals.setdefault(group, []).append((math.inf if math.isnan(loss) else loss, number))
        winners = [self[min(losses)[1]] for losses in rivals.values()]
        return Comparison({result.name: result for result in winners}, metric=metric)

    def to_frame(self, *, final: bool = False) -> "DataFrame":
        """A pandas DataFrame with a row for each cell, run and checkpoint.

        Parameters
        ----------
        final : bool
            Keep only the horizon.

        Examples
        --------
        >>> import tempfile, fastens as fe
        >>> spec = {"horizon": 50, "runs": 3, "delay": [0, 10], "policy": {"kind": "ensemble"}}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     len(fe.sweep(spec, out=folder).to_frame(final=True))
        6
        """
        pandas = require_extra("pandas", "data")
        rows = self._store.runs * (1 if check.flag(final, "final") else len(self._store.steps))
        check.require_memory(16 * rows * len(self) * (len(self.cells[0]) + 4), "the frame (see final=True)")
        numbers = join_frames([self._result(i, final=final).to_frame() for i in range(len(self))], ignore_index=True)
        labels = pandas.DataFrame(list(self.cells)).take(np.repeat(np.arange(len(self)), rows))
        return pandas.concat([labels.reset_index(drop=True), numbers], axis=1)

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        against: str | None = None,
        metric: str = "regret",
        band: Band = "se",
        spread: bool = False,
        logx: bool | None = None,
        logy: bool = False,
        **line: Any,
    ) -> "Axes":
        """Draw a curve for each cell, or the figure at the horizon against an option, and return the axes.

        Parameters
        ----------
        against : str, optional
            The column for the horizontal axis. Cells that lack that option are drawn as level lines.
        logx : bool, optional
            By default, the values of `against` decide.
        ax, metric, band, spread, logy, **line
            As for `Result.plot`.

        Examples
        --------
        >>> import tempfile, fastens as fe
        >>> spec = {"horizon": 50, "runs": 3, "delay": [0, 10], "policy": {"kind": "ensemble"}}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fe.sweep(spec, out=folder).plot(against="delay").get_xlabel()
        'delay'
        """
        if against is None:
            results = (self._result(number, final=spread) for number in range(len(self)))
            drawing = Drawing(metric, band, False if logx is None else logx, logy, line)
            return draw_results(((result.name, result) for result in results), ax, drawing, spread)
        if check.flag(spread, "spread"):
            raise ValueError("spread does not go with against; a band of quantiles shows the spread there")
        check.choice(against, "against", self.cells[0])
        ticks = list(dict.fromkeys(cell[against] for cell in self.cells if cell[against] is not None))
        is_numeric = all(type(tick) in (int, float) for tick in ticks)
        if logx and not (is_numeric and min(ticks, default=1) > 0):
            raise ValueError(f"a logarithmic axis needs positive numbers, but {against} has the values {ticks!r:.60}")
        if logx is None:
            logx = is_numeric and 0 < _LOG_RANGE * min(ticks, default=0) <= max(ticks, default=0)
        drawing = Drawing(metric, band, logx, logy, line)
        lines = self._lines(against, {tick: tick if is_numeric else at for at, tick in enumerate(ticks)}, drawing)
        ax = drawing.axes(ax)
        for number, (name, points) in enumerate(lines.items()):
            unjoined = {} if is_numeric else {"linestyle": ""}
            _draw(ax, points, drawing, drawing.style(name or "all cells", number, color=f"C{number}"), unjoined)
        if not is_numeric:
            ax.set_xticks(range(len(ticks)), [plot_text(tick) for tick in ticks])
        ax.set(xlabel=plot_text(against), ylabel=drawing.final_label(int(self._store.steps[-1])))
        ax.legend(title=drawing.title(self._store.runs))
        return ax

    def _lines(self, against: str, places: Mapping[Any, float], drawing: Drawing) -> dict[str, Array]:
        """For each line, a row for each cell: its place (NaN if it has none), its mean, and its band's edges."""
        lines: dict[str, list[Any]] = {}
        for number, cell in enumerate(self.cells):
            values = final_values(self._result(number, final=True), drawing.metric)
            point = places.get(cell[against], math.nan), values.mean(), *(drawing.limits(values) or [math.nan] * 2)
            name = cell_name(cell, [key for key in ("policy", *self._varying) if key != against])
            lines.setdefault(name, []).append(point)
        return {name: np.array(points) for name, points in lines.items()}

    def _baselines(self, baseline: Any) -> dict[int, int]:
        """For each cell, the number of the one that it is compared with."""
        wanted = baseline if isinstance(baseline, Mapping) else {"policy": baseline}
        fitting = dict(enumerate(self.cells))
        for key, value in wanted.items():
            values = [cell[check.choice(key, "a key of baseline", cell)] for cell in fitting.values()]
            fitting = {number: cell for number, cell in fitting.items() if cell[key] == value}
            if not fitting:
                raise ValueError(
                    f"baseline has {key} {value!r}, but its cells have {list(dict.fromkeys(values))!r:.200}"
                )
        keys = varying(list(fitting.values()))
        numbers = {tuple(cell[key] for key in keys): number for number, cell in fitting.items()}
        for cell in self.cells:
            if tuple(cell[key] for key in keys) not in numbers:
                raise ValueError(
                    f"baseline fits cells that differ in {', '.join(keys)}, and none of them agrees in that with "
                    f"{cell_name(cell, ['policy', *self._varying])}; give it as a dict that fixes its options"
                )
        return {number: numbers[tuple(cell[key] for key in keys)] for number, cell in enumerate(self.cells)}

    def _result(self, cell: int, *, final: bool, traced: bool = False) -> Result:
        result = self._store.read(cell, final=final, traced=traced)
        result.name = cell_name(self.cells[cell], ["policy", *self._varying])
        result.diagnostics = rename_taken(result.diagnostics, list(self.cells[cell]))
        return result


def view(store: Store) -> Sweep:
    """A sweep as the store sees it, whatever the manifest in its folder says by now."""
    sweep = object.__new__(Sweep)
    sweep._show(store)
    return sweep


def varying(cells: Sequence[Mapping[str, Any]]) -> list[str]:
    """The columns that tell cells apart."""
    return [key for key in cells[0] if any(cell[key] != cells[0][key] for cell in cells)]


def cell_name(cell: Mapping[str, Any], keys: Collection[str]) -> str:
    shown = {key: cell[key] for key in keys if cell[key] is not None}
    return ", ".join(value if key in ("policy", "environment") else f"{key}={value}" for key, value in shown.items())


def _draw(ax: Any, points: Array, drawing: Drawing, style: dict[str, Any], joins: dict[str, str]) -> None:
    is_level = np.isnan(points[:, 0])
    if not is_level.all():
        x, mean, low, high = np.array(sorted(points[~is_level].tolist())).T
        errors = high - mean if drawing.has_errors else None
        ax.errorbar(x, mean, errors, capsize=3, **{"marker": "o"} | style | joins | drawing.line)
        if drawing.quantiles:  # unlike error bars, these need not hold the mean
            ax.vlines(x, low, high, color=style["color"], alpha=0.4, linewidth=4)
    for _, mean, low, high in points[is_level]:
        ax.axhline(mean, **{"linestyle": "--"} | style)
        if math.isfinite(low):
            ax.axhspan(low, high, color=style["color"], alpha=0.1, linewidth=0)
