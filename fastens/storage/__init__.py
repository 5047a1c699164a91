"""Saved files and pickles: the archive, its versions and their migrations."""

from fastens.storage._archive import Destination, read_archive, write_archive
from fastens.storage._labels import decode_label, encode_label, plain_label
from fastens.storage._migrations import FORMAT_VERSION, require_known_version, upgrade
from fastens.storage._packing import Packer, pack, unpack

__all__ = [
    "FORMAT_VERSION",
    "Destination",
    "Packer",
    "decode_label",
    "encode_label",
    "pack",
    "plain_label",
    "read_archive",
    "require_known_version",
    "unpack",
    "upgrade",
    "write_archive",
]
