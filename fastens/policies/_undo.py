"""A user's hook may raise when the fit has already taken its row. The whole update is then taken back."""

from collections.abc import Callable
from typing import Any, TypeVar

from fastens._runtime import Array, memory
from fastens.policies._arm_player import ArmPlayer
from fastens.policies._model import ModelExploration

Value = TypeVar("Value")


def may_raise(player: Any) -> bool:
    kind = type((player.stack.blank if isinstance(player, ArmPlayer) else player.learner).exploration)
    return kind is ModelExploration or not kind.__module__.startswith("fastens.")


def undone_on_error(player: Any, arms: list[int] | Array, learn: Callable[[], Value]) -> Value:
    """`learn` teaches the player a row for each of `arms`."""
    parts: list[tuple[Array, Any]] = [(memory(player), ...)]
    if is_per_arm := isinstance(player, ArmPlayer):
        stack, tuner = player.stack, player.tuner
        moves_all = tuner.is_automatic and stack.steps + len(arms) >= tuner.due
        parts += [(memory(stack), ...), (memory(stack.learners), ... if moves_all else list(set(arms)))]
    kept = [words[part].copy() for words, part in parts]
    try:
        return learn()
    except Exception:
        for (words, part), values in zip(parts, kept, strict=True):
            words[part] = values
        if is_per_arm:
            player.resume()
        raise
