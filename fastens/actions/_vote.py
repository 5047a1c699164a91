"""Splitting a vote among tied actions."""

import math

from fastens._runtime import Array, compiled


@compiled
def vote(scores: Array, mask: Array, votes: Array) -> None:
    """Split one vote among the allowed actions with the top score."""
    top, ties = -math.inf, 0  # no branch depends on a score, as most would be mispredicted
    for i in range(votes.size):
        if mask.size == 0 or mask[i]:
            top = max(top, scores[i])
    for i in range(votes.size):
        if mask.size == 0 or mask[i]:
            ties += scores[i] == top
    share = 1.0 / max(ties, 1)
    for i in range(votes.size):
        if mask.size == 0 or mask[i]:
            votes[i] += share * (scores[i] == top)
