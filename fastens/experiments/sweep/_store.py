"""A sweep's folder: one manifest, and a file for each finished piece."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from fastens._runtime import Array, PathLike, check, write_atomically
from fastens.experiments.sweep._manifest import MANIFEST, Cell, Manifest
from fastens.simulation import Piece, Records
from fastens.storage import read_archive, write_archive

_TRACE = ("actions", "rewards")


class Store:
    """The pieces in a folder, as one manifest sees them. Those of other cells and later runs lie there unread."""

    def __init__(self, folder: PathLike, manifest: Manifest) -> None:
        self.folder, self.manifest = Path(folder).absolute(), manifest
        self.runs: int = manifest.spec["runs"]
        self.steps = np.array(manifest.steps, np.int64)

    @classmethod
    def open(cls, folder: PathLike) -> Self:
        path = Path(folder).absolute() / MANIFEST
        try:
            return cls(folder, Manifest.decode(json.loads(path.read_bytes())))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            reason = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"cannot load {path}: {reason}") from None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["manifest"], dict):  # from release 1.0
            self.manifest = Manifest.decode(state["manifest"])

    def write_manifest(self) -> None:
        content = self.manifest.encode()
        self.folder.mkdir(parents=True, exist_ok=True)
        with write_atomically(self.folder / MANIFEST) as file:
            file.write(content)

    def write(self, piece: Piece, records: Records) -> None:
        cell, start, stop = self.manifest.cells[piece.job], piece.runs.start, piece.runs.stop
        self.folder_of(cell).mkdir(parents=True, exist_ok=True)
        header = {"sweep": self.manifest.id, "cell": cell.id, "start": start, "stop": stop}
        arrays = {"regret": records.regret, "reward": records.reward} | records.trace
        write_archive(self.folder_of(cell) / f"{start}-{stop}.npz", "sweep-piece", header, arrays)

    def folder_of(self, cell: Cell) -> Path:
        return self.folder / "pieces" / cell.id

    def has_pieces(self, cell: Cell | None = None) -> bool:
        """Of one cell, or of any."""
        return any((self.folder / "pieces").glob(f"{'*' if cell is None else cell.id}/*.npz"))

    def missing(self) -> Iterator[Piece]:
        """Cells that differ only in name share their pieces."""
        for number in {cell.id: number for number, cell in enumerate(self.manifest.cells)}.values():
            reached = 0
            for start, stop in [*sorted(rows for rows, _ in self._pieces(number)), (self.runs, self.runs)]:
                if start > reached:
                    yield Piece(number, range(reached, start))
                reached = max(reached, stop)

    def read(self, cell: int, *, final: bool, traced: bool) -> tuple[Array, Records]:
        """Steps and records: at the horizon alone if `final`, and with any trace if `traced`."""
        columns = slice(-1 if final else 0, None)
        check.require_memory(16 * self.runs * len(self.steps[columns]), "a cell of the sweep")
        whole, absent = Records.empty(self.runs, len(self.steps[columns])), np.ones(self.runs, bool)
        for (start, stop), arrays in self._pieces(cell):
            trace = {name: arrays[name][: stop - start] for name in _TRACE if traced and name in arrays}
            regret, reward = (arrays[name][: stop - start, columns] for name in ("regret", "reward"))
            whole.place(start, Records(regret, reward, trace=trace))
            absent[start:stop] = False
        if absent.any():
            raise ValueError(f"{self.folder} is unfinished: cell {cell} lacks {absent.sum()} runs; run the sweep again")
        return self.steps[columns].copy(), whole

    def _pieces(self, number: int) -> Iterator[tuple[tuple[int, int], dict[str, Array]]]:
        """One at a time, with the runs that are wanted of it. A damaged or foreign piece counts as absent."""
        cell = self.manifest.cells[number]
        for path in self.folder_of(cell).glob("*.npz"):
            is_wanted = False
            with contextlib.suppress(ValueError), read_archive(path) as (header, arrays):
                start, stop = check.integer(header["start"], "start", low=0), check.integer(header["stop"], "stop")
                is_own = (header["sweep"], str(header["cell"])) == (self.manifest.id, cell.id)
                is_wanted = is_own and start < self.runs and self._fits(arrays, stop - start)
            if is_wanted:
                yield (start, min(stop, self.runs)), arrays

    def _fits(self, arrays: Mapping[str, Array], runs: int) -> bool:
        traced = _TRACE if self.manifest.spec.get("trace") else ()
        return arrays["regret"].shape == arrays["reward"].shape == (runs, len(self.steps)) and all(
            arrays[name].shape[:2] == (runs, self.steps[-1]) for name in traced
        )
