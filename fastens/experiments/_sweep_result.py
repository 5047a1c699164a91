"""The tables and plots of a sweep."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fastens._runtime import PathLike, check, plot_text, require_extra
from fastens.experiments._sweep_store import Store
from fastens.simulation import Result, format_table


class Rows(list[dict[str, Any]]):
    """A list of dicts that prints as a table."""

    def __repr__(self) -> str:
        return format_table([{key: math.nan if v is None else v for key, v in row.items()} for row in self])


class Sweep:
    """The sweep in a folder. `sweep[i]` reads the `Result` of `cells[i]`; no results are kept in memory.

    A cell is a dict of the policy's name, the environment's name and the spec's options, None where not given.
    `spec`, `seed` and `versions` are those that the sweep ran with.
    """

    def __init__(self, folder: PathLike) -> None:
        self._store = Store(folder)
        manifest = copy.deepcopy(self._store.manifest)
        self.folder, self.spec, self.versions = self._store.folder, manifest["spec"], manifest["versions"]
        self.seed: int = self.spec["seed"]
        self.cells: list[dict[str, Any]] = Rows(manifest["cells"])
        self._varying = varying(self.cells)

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, cell: int) -> Result:
        return self._result(range(len(self))[check.integer(cell, "cell", low=-(2**62))], final=False)

    def __repr__(self) -> str:
        return f"Sweep({str(self.folder)!r}, {len(self)} cells of {self._store.runs} runs)"

    def summary(self) -> list[dict[str, Any]]:
        """Each cell with its figures at the horizon, as a list of dicts that prints as a table."""
        return Rows(
            cell | self._result(number, final=True).summary() | {"policy": cell["policy"]}
            for number, cell in enumerate(self.cells)
        )

    def to_frame(self, *, final: bool = False) -> Any:
        """A tidy DataFrame with a row for each cell, run and checkpoint, or for the horizon alone if `final`."""
        pandas = require_extra("pandas", "data")
        rows = self._store.runs * (1 if check.flag(final, "final") else len(self._store.steps))
        check.require_memory(16 * rows * len(self) * (len(self.cells[0]) + 4), "the frame (see final=True)")
        numbers = pandas.concat([self._result(i, final=final).to_frame() for i in range(len(self))], ignore_index=True)
        labels = pandas.DataFrame(list(self.cells)).take(np.repeat(np.arange(len(self)), rows))
        return pandas.concat([labels.reset_index(drop=True), numbers], axis=1)

    def plot(self, ax: Any = None, *, against: str | None = None, metric: str = "regret") -> Any:
        """Draw each cell's curve, or the figure at the horizon `against` an option, and return the axes.

        `metric` is "regret" or "reward". Cells that lack the option are drawn as level lines.
        """
        figure = "regret" if check.choice(metric, "metric", ("regret", "reward")) == "regret" else "reward_per_step"
        if against is None:
            for number in range(len(self)):
                ax = self[number].plot(ax, metric=metric)
            return ax
        check.choice(against, "against", self.cells[0])
        lines: dict[str, list[tuple[Any, float, float]]] = {}
        for row in self.summary():
            name = _name(row, [key for key in ("policy", *self._varying) if key != against])
            lines.setdefault(name, []).append((row[against], row[figure], 2 * row[f"{figure}_se"]))
        if ax is None:
            ax = require_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
        _draw(ax, lines)
        ylabel = f"{'cumulative regret' if metric == 'regret' else 'average reward'} at step {self._store.steps[-1]}"
        ax.set(xlabel=plot_text(against), ylabel=ylabel)
        ax.legend(title=f"mean of {self._store.runs} runs ± 2 s.e." if self._store.runs > 1 else None)
        return ax

    def _result(self, cell: int, *, final: bool) -> Result:
        return Result(*self._store.read(cell, final=final), name=_name(self.cells[cell], ["policy", *self._varying]))


def varying(cells: Sequence[Mapping[str, Any]]) -> list[str]:
    """The columns that tell cells apart."""
    return [key for key in cells[0] if any(cell[key] != cells[0][key] for cell in cells)]


def _name(cell: Mapping[str, Any], keys: Collection[str]) -> str:
    shown = {key: cell[key] for key in keys if cell[key] is not None}
    return ", ".join(value if key in ("policy", "environment") else f"{key}={value}" for key, value in shown.items())


def _draw(ax: Any, lines: Mapping[str, list[tuple[Any, float, float]]]) -> None:
    ticks = list(dict.fromkeys(x for points in lines.values() for x, _, _ in points if x is not None))
    numeric = all(type(x) in (int, float) for x in ticks)
    for number, (name, points) in enumerate(lines.items()):
        style = {"color": f"C{number}", "label": plot_text(name or "all cells")}
        if placed := sorted((x if numeric else ticks.index(x), y, band) for x, y, band in points if x is not None):
            ax.errorbar(*zip(*placed, strict=True), marker="o", capsize=3, linestyle="-" if numeric else "", **style)
        for y, band in [(y, band) for x, y, band in points if x is None]:
            ax.axhline(y, linestyle="--", **style)
            ax.axhspan(y - band, y + band, color=style["color"], alpha=0.1, linewidth=0)
    if not numeric:
        ax.set_xticks(range(len(ticks)), [plot_text(x) for x in ticks])
    elif ticks and 0 < 20 * min(ticks) <= max(ticks):
        ax.set_xscale("log")
