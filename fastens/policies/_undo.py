"""A user's hook may raise when the fit has already taken its row. The whole update is then taken back."""

from collections.abc import Callable
from typing import Any, TypeVar

from fastens._runtime import Array, has_users_code

Value = TypeVar("Value")


def undone_on_error(player: Any, arms: list[int] | Array, learn: Callable[..., Value], *arguments: Any) -> Value:
    """`learn(*arguments)` teaches the player a row for each of `arms`."""
    if not has_users_code(player):
        return learn(*arguments)
    kept = [(words, part, words[part].copy()) for words, part in player.memory_changed_by(arms)]
    try:
        return learn(*arguments)
    except Exception:
        for words, part, values in kept:
            words[part] = values
        player.resume()
        raise
