"""Saved files: the archive, its versions and their migrations."""

from fastens.storage._archive import read_archive, write_archive

__all__ = ["read_archive", "write_archive"]
