"""How a policy with one fit reads the actions, contexts and rows of a call."""

import math
from typing import Any

import numpy as np

from fastens._runtime import Array, check
from fastens._runtime.check import FLOAT64
from fastens.actions import ActionSet, FiniteActions, names_of, widths_searchable
from fastens.features import require_crossing
from fastens.policies._base import NO_ROWS, magnitudes
from fastens.policies._design import Design
from fastens.policies._optimist import OptimistPlayer
from fastens.policies._scorer import ScoringPlayer


class Inputs(Design):
    """Its methods need the lock. Column names that are new go to `found`, for the caller to keep on success."""

    def _is_plain(self, actions: Any) -> bool:
        if type(actions) is not np.ndarray or actions.dtype != FLOAT64 or actions.ndim != 2:
            return False
        return actions.shape[1] == self.dim and len(actions) > 0 and actions.flags.c_contiguous

    def _require_playable(self, actions: Any) -> None:
        if actions.dim != self.dim:
            raise ValueError(f"actions has dim {actions.dim}, but the policy has dim {self.dim}")
        if isinstance(actions, ActionSet) and not isinstance(actions, FiniteActions):
            player = self._player or self._new_player()
            is_optimist = isinstance(player, OptimistPlayer)
            if isinstance(player, ScoringPlayer) and not (is_optimist and widths_searchable(actions)):
                raise TypeError(
                    f"{type(self).__name__} cannot play a {type(actions).__name__}: its score can be maximised only "
                    f"over a finite set{' or a Ball' * is_optimist}. Policies that draw a θ play any set."
                )

    def _finite(
        self, actions: Any, context: Any, size: int | None, found: dict[str, Any], method: str
    ) -> tuple[Any, Array, int | None]:
        """The actions and the contexts as `serve` takes them, and the number of requests if they make a batch."""
        batch = None if size is None else check.integer(size, "size", low=0)
        if context is None and actions is self._shortcuts.catalogue:
            self._playing().make_room(actions)
            return actions, NO_ROWS, batch
        if context is not None and batch is None and (plain := self._plain_context(actions, context)) is not None:
            return actions, plain, None
        if isinstance(actions, FiniteActions):
            self._admit(actions, context is not None, found)
            length = actions.dim
        elif isinstance(actions, ActionSet):
            raise TypeError(f"{method} needs a finite action set, not {type(actions).__name__}")
        else:
            wanted = self.dim if context is None else None
            actions = check.numeric(self._aligned(actions, "actions", self._role(actions, context), found), "actions")
            check.require_shape(actions, "actions", (None, wanted), (None, None, wanted))
            batch, length = _batch_of(actions, 3, "actions", batch), actions.shape[-1]
        if context is None:
            return actions, NO_ROWS, batch
        contexts = self._contexts(context, length, "actions", found)
        return actions, np.atleast_2d(contexts), _batch_of(contexts, 2, "context", batch)

    def _plain_context(self, actions: Any, context: Any) -> Array | None:
        """One context as a row, if it and the actions are float64 arrays that need no closer look."""
        if type(actions) is not np.ndarray or type(context) is not np.ndarray or (actions.ndim, context.ndim) != (2, 1):
            return None
        is_fit = actions.dtype is context.dtype is check.FLOAT64 and context.size * actions.shape[1] == self.dim
        return context[None].copy() if is_fit and math.hypot(*context.tolist()) <= check.LIMIT else None

    def _admit(self, catalogue: FiniteActions, is_crossed: bool, found: dict[str, Any]) -> None:
        if not is_crossed:
            self._require_playable(catalogue)
        role, names = "_names" if catalogue.dim == self.dim else "_action_names", names_of(catalogue)
        if names and (known := getattr(self, role)) != names:
            if known:
                raise ValueError(f"actions has the columns {list(names)}, but {list(known)} are expected")
            found[role] = names
        self._playing().make_room(catalogue)
        if not (is_crossed or found):
            self._shortcuts.catalogue = catalogue

    def _role(self, rows: Any, context: Any) -> str:
        """The attribute that holds the names of their columns."""
        is_part = context is not None and len(check.column_names(rows) or ()) != self.dim
        return "_action_names" if is_part else "_names"

    def _contexts(self, context: Any, length: int, name: str, found: dict[str, Any]) -> Array:
        contexts = check.floats(
            self._aligned(context, "context", "_context_names", found), "context", (None,), (None, None)
        )
        require_crossing(self.dim, contexts.shape[-1], length, name)
        return contexts

    def _pairs(self, x: Any, name: str, context: Any, found: dict[str, Any]) -> tuple[Array, Array, int | None]:
        """Rows, their contexts if any, and the number of pairs if either is a batch."""
        if context is None:
            rows = self._rows(x, name, found)
            return rows.reshape(-1, self.dim), NO_ROWS, _batch_of(rows, 2, name, None)
        rows = check.floats(self._aligned(x, name, self._role(x, context), found), name, (None,), (None, None))
        contexts = self._contexts(context, rows.shape[-1], name, found)
        count = _batch_of(contexts, 2, "context", _batch_of(rows, 2, name, None))
        rows, contexts = np.atleast_2d(rows, contexts)
        check.require_finite(magnitudes(rows) * magnitudes(contexts), f"context times {name}")
        return rows, contexts, count


def _batch_of(array: Array, axes: int, name: str, batch: int | None) -> int | None:
    """The number of requests, which `array` sets if it has this many axes."""
    return batch if array.ndim < axes else check.batch_size(len(array), name, batch)
