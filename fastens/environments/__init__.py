"""Environments. Their public names are exported by `fastens`."""
