"""The one loop, specialised on the types of the player and the world."""

import math
from typing import Any

from fastens._runtime import Array, compiled, inlined, sibling
from fastens.environments import World, open_round, restart_world
from fastens.kernels.simd import item
from fastens.simulation._feedback import Feedback
from fastens.simulation._records import Ledger

STOP, STEPS, RUN, ROUND, ALERTS = range(5)
"""The entries of `control`. Another thread sets the first to end the loop, which reports in the others."""


@inlined
def close_round(world: World, ledger: Ledger, run: int, step: int) -> float:
    """The reward for the chosen action: NaN for none, and infinite if the run cannot go on."""
    reward = world.respond()
    if not math.isnan(reward):
        world.reward += reward
    ledger.note_round(run, step, world.actions, reward)
    return reward if math.isfinite(world.regret + item(world.actions.chosen, 0)) else math.inf


@inlined
def _deliver(player: Any, chooser: Any, reward: float, feedback: Feedback, control: Array) -> None:
    """Teach the player whatever arrives in this round. It has one call of `learn`, which is large."""
    x, index, lags = chooser.chosen, chooser.index, feedback.lags()
    due = feedback.put(x, index, reward) if lags else 1
    while due > 0 and not control[STOP]:
        if lags:
            slot = feedback.take()
            x, index, reward = feedback.rows[slot], feedback.indices[slot], feedback.rewards[slot]
        if not math.isnan(reward):
            player.learn(x, index, reward)
        due -= 1


@compiled
def play(
    player: Any,
    world: World,
    feedback: Feedback,
    player_offsets: Array,
    world_offsets: Array,
    feedback_offsets: Array,
    template: Any,
    blank: World,
    ledger: Ledger,
    key: int,
    first_run: int,
    last_run: int,
    start: int,
    stop: int,
    control: Array,
) -> bool:
    """Take runs through checkpoints `start` to `stop`. False if it ended early.

    Each lane has a player, a world and feedback, which lie at its offsets in bytes from the given ones. The lanes
    play a run each in lockstep, and then restart from `template` and `blank` for the next runs.
    """
    lanes, steps = world_offsets.size, ledger.steps
    for run in range(first_run, last_run, lanes):
        for i in range(0 if start else lanes):
            control[RUN], control[ROUND] = run + i, 0
            sibling(player, item(player_offsets, i)).restart(template, key, run + i)
            restart_world(sibling(world, item(world_offsets, i)), blank, key, run + i)
            sibling(feedback, item(feedback_offsets, i)).clear()
        for point in range(start, stop):
            first, last = item(steps, point - 1) if point else 0, item(steps, point)
            for step in range(first, last + 1):  # a lane ends one round and begins the next while it is in the cache
                for i in range(lanes):
                    control[RUN] = run + i
                    lane, own = sibling(world, item(world_offsets, i)), sibling(player, item(player_offsets, i))
                    if step > first:
                        control[ROUND] = step
                        reward = close_round(lane, ledger, run + i, step - 1)
                        if math.isinf(reward):
                            return False
                        _deliver(own, lane.actions, reward, sibling(feedback, item(feedback_offsets, i)), control)
                        control[STEPS] += 1
                    if control[STOP]:
                        return False
                    if step < last:
                        control[ROUND] = step + 1
                        open_round(lane)
                        own.ask(lane.actions, 0)
                if step < last:
                    world.actions.answer_group(world_offsets)
            for i in range(lanes):
                ledger.note_checkpoint(run + i, point, sibling(world, item(world_offsets, i)))
        for i in range(lanes):
            sibling(player, item(player_offsets, i)).catch_up()
            control[ALERTS] |= sibling(player, item(player_offsets, i)).alerts
    return True
