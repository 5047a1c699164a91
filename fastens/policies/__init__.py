"""Policies. Their public names are exported by `fastens`."""
