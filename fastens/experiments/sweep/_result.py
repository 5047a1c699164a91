"""The tables and plots of a sweep."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastens._runtime import PathLike, check, plot_text, require_extra
from fastens.experiments.sweep._store import Store
from fastens.simulation import Band, Drawing, Metric, Result, draw_results, format_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_LOG_RANGE = 20  # an option whose values span this factor gets a logarithmic axis


class Rows(list[dict[str, Any]]):
    """A list of dicts that prints as a table."""

    def __repr__(self) -> str:
        return format_table([{key: math.nan if v is None else v for key, v in row.items()} for row in self])


class Sweep:
    """The sweep that last ran in a folder. `sweep[i]` reads the `Result` of `cells[i]`; none is kept in memory.

    A cell is a dict of the policy's name, the environment's name and the spec's options, None where not given.
    `spec`, `seed` and `versions` are those that the sweep ran with.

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

    def summary(self) -> list[dict[str, Any]]:
        """Each cell with its figures at the horizon, as a list of dicts that prints as a table."""
        return Rows(
            cell | self._result(number, final=True).summary() | {"policy": cell["policy"]}
            for number, cell in enumerate(self.cells)
        )

    def to_frame(self, *, final: bool = False) -> "DataFrame":
        """A tidy DataFrame with a row for each cell, run and checkpoint, or for the horizon alone if `final`."""
        pandas = require_extra("pandas", "data")
        rows = self._store.runs * (1 if check.flag(final, "final") else len(self._store.steps))
        check.require_memory(16 * rows * len(self) * (len(self.cells[0]) + 4), "the frame (see final=True)")
        numbers = pandas.concat([self._result(i, final=final).to_frame() for i in range(len(self))], ignore_index=True)
        labels = pandas.DataFrame(list(self.cells)).take(np.repeat(np.arange(len(self)), rows))
        return pandas.concat([labels.reset_index(drop=True), numbers], axis=1)

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        against: str | None = None,
        metric: Metric = "regret",
        band: Band = "se",
        spread: bool = False,
        logx: bool | None = None,
        logy: bool = False,
        **line: Any,
    ) -> "Axes":
        """Draw every cell as `Result.plot` does, or the figure at the horizon `against` an option.

        Cells that lack that option are drawn as level lines. Unless `logx` is given, the option's values decide it.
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

    def _lines(self, against: str, places: Mapping[Any, float], drawing: Drawing) -> dict[str, list["_Point"]]:
        lines: dict[str, list[_Point]] = {}
        for number, cell in enumerate(self.cells):
            values = drawing.values(self._result(number, final=True), -1)
            point = _Point(places.get(cell[against]), values.mean(), *drawing.limits(values) or (math.nan, math.nan))
            name = cell_name(cell, [key for key in ("policy", *self._varying) if key != against])
            lines.setdefault(name, []).append(point)
        return lines

    def _result(self, cell: int, *, final: bool, traced: bool = False) -> Result:
        steps, records = self._store.read(cell, final=final, traced=traced)
        name = cell_name(self.cells[cell], ["policy", *self._varying])
        return Result(steps, records.regret, records.reward, name=name, diagnostics=None, **records.trace)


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


class _Point(NamedTuple):
    x: float | None
    mean: Any
    low: Any
    high: Any


def _draw(ax: Any, points: list[_Point], drawing: Drawing, style: dict[str, Any], joins: dict[str, str]) -> None:
    if placed := sorted(point for point in points if point.x is not None):
        x, mean, low, high = np.array(placed).T
        errors = high - mean if drawing.has_errors else None
        ax.errorbar(x, mean, errors, capsize=3, **{"marker": "o"} | style | joins | drawing.line)
        if drawing.quantiles:  # unlike error bars, these need not hold the mean
            ax.vlines(x, low, high, color=style["color"], alpha=0.4, linewidth=4)
    for point in points:
        if point.x is None:
            ax.axhline(point.mean, **{"linestyle": "--"} | style)
            if math.isfinite(point.low):
                ax.axhspan(point.low, point.high, color=style["color"], alpha=0.1, linewidth=0)
