"""A player behind a lock, with the settings that it is built from and the names of its columns."""

from collections.abc import Mapping
from typing import Any, Self

from fastens._runtime import check, new_lock
from fastens.features import Coding
from fastens.fits import Columns
from fastens.policies._player import Player
from fastens.policies._shortcuts import Shortcuts

_TRANSIENT = ("_lock", "_player", "_server", "_shortcuts")


class Holder:
    """Construction compiles nothing: the player is built on first use."""

    dim: int
    _names: check.Names = None  # of the columns of a row of length `dim`
    _context_names: check.Names = None
    _action_names: check.Names = None  # of actions that a context makes longer
    _coding: Coding | None = None
    _key: int
    _lock: Any
    _player: Any
    _server: Any
    _shortcuts: Shortcuts

    def __init__(self, dim: int, key: int) -> None:
        self._take_settings({"dim": dim, "_key": key})

    @property
    def coding(self) -> Coding | None:
        """A reader's `Coding`, or None. Once it is set, frames and dicts go through it, and it is saved too."""
        return self._coding

    @coding.setter
    def coding(self, coding: Coding | None) -> None:
        if coding is not None and not isinstance(coding, Coding):
            raise TypeError(f"coding must be a reader's coding or None, not {type(coding).__name__}")
        with self._lock:
            if coding is not None and (len(coding.names) != self.dim or self._names not in (None, coding.names)):
                known = f"dim {self.dim}" if self._names is None else f"the features {list(self._names)}"
                raise ValueError(f"the coding gives the features {list(coding.names)}, but the policy has {known}")
            self._adopt({"_coding": coding, "_names": self._names if coding is None else coding.names})

    def _columns(self) -> Columns:
        return Columns(self._names, self._context_names, self._action_names)

    def _settings(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _TRANSIENT}

    def _take_settings(self, settings: Mapping[str, Any]) -> None:
        # Python 3.11 reads attributes slowly from an instance's first dict, once that has been asked for.
        fresh = {"_lock": new_lock(), "_player": None, "_server": None, "_shortcuts": Shortcuts()}
        self.__dict__ = {**vars(self), **settings, **fresh}

    def _twin(self, player: Player | None = None) -> Self:
        """The same settings around another player, or around none."""
        twin = object.__new__(type(self))
        twin._take_settings(self._settings())
        twin._player = player
        return twin

    def _replace_player(self, player: Player, **settings: Any) -> None:
        vars(self).update(settings, _player=player, _server=None, _shortcuts=Shortcuts())

    def _playing(self) -> Any:
        """The player. The lock must be held."""
        self._shortcuts.close()
        if self._player is None:
            player = self._new_player()
            player.start(self._key, 0)
            self._player = player
        return self._player

    def _new_player(self) -> Any:
        """One that has seen no data and is not yet started."""
        raise NotImplementedError

    def _adopt(self, names: dict[str, Any]) -> None:
        if names:
            self._shortcuts.forget_catalogues()
            vars(self).update(names)
