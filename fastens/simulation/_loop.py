"""The one loop, specialised on the types of the agent and the world."""

import math
from typing import Any

from fastens._runtime import Array, compiled, sibling
from fastens.kernels.simd import item

STOP, STEPS = range(2)
"""The entries of `control`: another thread sets the first to end the loop, and reads the second as progress."""


@compiled
def play(
    template: Any,
    agent: Any,
    world: Any,
    key: int,
    places: Array,
    offsets: Array,
    steps: Array,
    start: int,
    stop: int,
    regret: Array,
    reward: Array,
    control: Array,
) -> bool:
    """Advance a group of runs in lockstep through checkpoints `start` to `stop`. False if it ended early.

    A row of `places` holds a run's distances in bytes from `agent` and from `world`, and its number.
    """
    runs = len(places)
    for i in range(runs if start == 0 < stop else 0):
        sibling(agent, item(places, (i, 0))).restart(template, key, places[i, 2])
        sibling(world, item(places, (i, 1))).seed(key, places[i, 2])
    for point in range(start, stop):
        for _ in range(steps[point - 1] if point else 0, steps[point]):
            for i in range(runs):
                run = sibling(world, item(places, (i, 1)))
                run.begin_round()
                sibling(agent, item(places, (i, 0))).ask(run.actions)
            world.actions.answer_group(offsets)
            for i in range(runs):
                run = sibling(world, item(places, (i, 1)))
                feedback = run.respond()
                if control[STOP] or not math.isfinite(run.regret):
                    return False
                if not math.isnan(feedback):
                    run.reward += feedback
                    sibling(agent, item(places, (i, 0))).learn(run.actions.chosen, run.actions.index, feedback)
            control[STEPS] += runs
        for i in range(runs):
            run = sibling(world, item(places, (i, 1)))
            regret[i, point], reward[i, point] = run.regret, run.reward
    return True
