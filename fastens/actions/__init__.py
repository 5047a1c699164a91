"""Action sets. Their public names are exported by `fastens`."""
