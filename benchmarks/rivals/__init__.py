"""The same jobs without fastens.

A rival takes a problem, does its one-off preparation, and returns a function to time. For a bandit this is
`play(horizon)`, which gives the mean regret of its runs; for a catalogue it is `answer(queries)`.
"""

BLOCK = 32
"""Tuned rivals add this many rows to the members as one product, so their horizons are multiples of it."""
