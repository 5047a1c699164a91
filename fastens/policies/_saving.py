"""A policy in a file or a pickle."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from fastens._runtime import Array, check, entry, require_sound, restore, saved_arrays
from fastens.features import coding_from_header, coding_to_header
from fastens.policies._holder import Holder
from fastens.storage import (
    FORMAT_VERSION,
    Destination,
    Packer,
    pack,
    require_known_version,
    unpack,
    upgrade,
    write_archive,
)


class Saving(Holder):
    _kind: ClassVar[str]

    def save(self, path: Destination) -> None:
        """Write the whole state, for `fastens.load` to continue from bit for bit.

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
            player, header = self._playing(), self._header() | {"key": self._key} | self._columns()._asdict()
            header["coding"] = None if self._coding is None else coding_to_header(self._coding)
            player.settle()
            try:
                require_sound(player)
            except ValueError as error:
                raise ValueError(f"the policy is not saved, as it could not be loaded: {error}") from None
            write_archive(path, self._kind, header, dict(saved_arrays(player)))

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            player, packed = self._player and self._playing(), None
            if player is not None:
                extent, packer = entry(player, type(player).settle)(), self._packer()
                packed = tuple(packer.pack(player, extent) if packer else pack(dict(saved_arrays(player))))
            return self._settings() | {"_packed": packed, "_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        settings = dict(state)
        version, packed, arrays = settings.pop("_version", 1), settings.pop("_packed", 0), settings.pop("_arrays", 0)
        self._take_settings(settings)
        require_known_version(version, "the pickle")
        if packed and version == FORMAT_VERSION and (packer := self._packer()):
            self._player = packer.unpack(*packed)
        if self._player is None and (packed or arrays):
            header = {"version": version, "kind": self._kind, "key": self._key} | self._description()
            self._restore(upgrade(header, unpack(*packed) if packed else arrays)[1])

    def _load(self, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        self._key = check.integer(header["key"], "key", low=0, high=2**63 - 1)
        self._names = check.saved_names(header["columns"], self.dim)
        self._context_names = check.saved_names(header["context_columns"])
        self._action_names = check.saved_names(header["action_columns"])
        self.coding = None if header["coding"] is None else coding_from_header(header["coding"])
        self._restore(arrays)
        return self

    def _restore(self, arrays: Mapping[str, Array]) -> None:
        restore(player := self._new_player(), arrays)
        player.resume()
        self._player = player

    def _packer(self) -> Packer | None:
        return None

    def _description(self) -> dict[str, Any]:
        """The `dim`, and the `options` with dataclasses as dicts."""
        raise NotImplementedError

    def _header(self) -> dict[str, Any]:
        raise NotImplementedError
