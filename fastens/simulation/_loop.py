"""The one loop, specialised on the types of the agent and the world."""

import math
from typing import Any

from fastens._runtime import Array, compiled, inlined, sibling
from fastens.environments import World, open_round, restart_world
from fastens.kernels.simd import item
from fastens.simulation._feedback import Feedback
from fastens.simulation._records import Ledger

STOP, STEPS, RUN, ROUND, UNSAFE = range(5)
"""The entries of `control`. Another thread sets the first to end the loop, which reports in the others."""


@inlined
def close_round(world: World, feedback: Feedback, ledger: Ledger, run: int, step: int) -> int:
    """Pay for the chosen action. Returns how many rounds of `feedback` are due, or −1 if a number is not finite."""
    chooser = world.actions
    reward = world.respond()
    if not math.isfinite(world.regret + chooser.chosen[0]) or math.isinf(reward):
        return -1
    if not math.isnan(reward):
        world.reward += reward
    ledger.note_round(run, step, chooser, reward)
    return max(feedback.put(chooser.chosen, chooser.index, reward), 0)


@compiled
def play(
    agent: Any,
    world: World,
    feedback: Feedback,
    agent_offsets: Array,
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

    Each lane has an agent, a world and feedback, which lie at its offsets in bytes from the given ones. The lanes
    play a run each in lockstep, and then restart from `template` and `blank` for the next runs.
    """
    lanes, steps = world_offsets.size, ledger.steps
    for run in range(first_run, last_run, lanes):
        for i in range(0 if start else lanes):
            control[RUN], control[ROUND] = run + i, 0
            sibling(agent, item(agent_offsets, i)).restart(template, key, run + i)
            restart_world(sibling(world, item(world_offsets, i)), blank, key, run + i)
            sibling(feedback, item(feedback_offsets, i)).clear()
        for point in range(start, stop):
            for step in range(item(steps, point - 1) if point else 0, item(steps, point)):
                control[ROUND] = step + 1
                for i in range(lanes):
                    control[RUN] = run + i
                    lane = sibling(world, item(world_offsets, i))
                    open_round(lane)
                    sibling(agent, item(agent_offsets, i)).ask(lane.actions)
                world.actions.answer_group(world_offsets)
                for i in range(lanes):
                    control[RUN] = run + i
                    queue = sibling(feedback, item(feedback_offsets, i))
                    due = close_round(sibling(world, item(world_offsets, i)), queue, ledger, run + i, step)
                    while due > 0 and not control[STOP]:
                        slot = queue.take()
                        due, reward = due - 1, item(queue.rewards, slot)
                        if not math.isnan(reward):
                            learner = sibling(agent, item(agent_offsets, i))
                            learner.learn(queue.rows[slot], item(queue.indices, slot), reward)
                    if due < 0 or control[STOP]:
                        return False
                control[STEPS] += lanes
            for i in range(lanes):
                ledger.note_checkpoint(run + i, point, sibling(world, item(world_offsets, i)))
        for i in range(lanes):
            control[UNSAFE] |= sibling(agent, item(agent_offsets, i)).is_unsafe()
    return True
