"""Ensemble sampling inside other libraries. Import `sklearn`, `river` or `coba` from here; each needs its extra."""
