"""Decides what a plan may take from a folder, and add to it."""

import contextlib
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastens._runtime import PathLike
from fastens.experiments.sweep._manifest import MANIFEST, VERSION, Cell, Manifest, digest, shared_rules
from fastens.experiments.sweep._store import Store
from fastens.simulation import Piece


def resume(folder: PathLike, wanted: Manifest) -> tuple[Store, list[Piece]]:
    """The folder as `wanted` sees it, and what is left to play. A refusal changes nothing, and no piece is removed."""
    folder = Path(folder)
    old = Store.open(folder) if (folder / MANIFEST).exists() else None
    if old is None and folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise ValueError(f"{folder} is not empty and holds no sweep; choose another folder")
    if old is None or not old.has_pieces():
        store = Store(folder, wanted)
        store.write_manifest()
        return store, list(store.missing())
    if changed := _differences(shared_rules(old.manifest.spec), shared_rules(wanted.spec)):
        raise _refusal(old, f"holds another sweep: {', '.join(changed)} changed")
    cells = _matched_cells(old, wanted.cells)
    store = Store(folder, replace(old.manifest, spec=wanted.spec, cells=cells))
    if missing := list(store.missing()):
        _require_same_code(store, wanted)
    if store.manifest != old.manifest and old.manifest.version == VERSION:
        with contextlib.suppress(*() if missing else (OSError,)):  # a read-only folder still answers what it holds
            store.write_manifest()
    return store, missing


def _matched_cells(old: Store, cells: list[Cell]) -> list[Cell]:
    """Each as it was played, under its present names."""
    by_label = {cell.label: cell for cell in old.manifest.cells}
    by_id = {cell.id: cell for cell in old.manifest.cells}
    if old.manifest.version == 1:  # whose ids say nothing of a cell
        by_setting = {digest(cell.setting): cell for cell in old.manifest.cells}
        return [_matched_in_version_1(old, by_label.get(c.label, by_setting.get(digest(c.setting))), c) for c in cells]
    for cell in cells:
        if (former := by_label.get(cell.label)) and former.id != cell.id and old.has_pieces(former):
            raise ValueError(
                f"{old.folder} holds stale results: {_differences(former.sources, cell.sources)[0]} changed. To play "
                "its cells again and keep the others, give its table a new name; or choose another folder"
            )
    return [
        replace(by_id[cell.id], row=cell.row) if cell.id in by_id and old.has_pieces(cell) else cell for cell in cells
    ]


def _matched_in_version_1(old: Store, former: Cell | None, cell: Cell) -> Cell:
    if former is None:
        return cell
    for source in _differences(former.sources, cell.sources):
        if source in former.sources:
            raise _refusal(old, f"holds stale results: {source} changed")
        message = f"{old.folder} has format version 1, which cannot tell whether {source} changed since it was played"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return replace(former, row=cell.row)


def _require_same_code(store: Store, wanted: Manifest) -> None:
    """Other code may give other numbers, so it may read a sweep but not add to it."""
    old = store.manifest
    changed = [name for name in _differences(old.versions, wanted.versions) if name != "python"]
    if changed or old.version != VERSION:
        name = (*changed, "fastens")[0]
        raise _refusal(store, f"was started with {name} {old.versions.get(name)}, and only that can add runs to it")
    if old.steps != wanted.steps or [cell.policy for cell in old.cells] != [cell.policy for cell in wanted.cells]:
        raise _refusal(store, "was started with other default options")


def _refusal(store: Store, reason: str) -> ValueError:
    return ValueError(f"{store.folder} {reason}. To start afresh, choose another folder or delete this one")


def _differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [key for key in old | new if old.get(key) != new.get(key)]
