"""What a policy adds to its fit: a way to explore. docs/extending.md describes every hook."""

import difflib
import math
from typing import Any, ClassVar

from fastens._runtime import Array, State, check, inlined, is_own
from fastens.fits import Observation
from fastens.kernels import random
from fastens.kernels.products import dot

_HOOKS = ("start", "member", "deviate", "observe", "discount", "redraw", "prepare", "bonus", "select")
_MISTAKEN_HOOKS = {"update": "observe", "learn": "observe", "absorb": "observe", "sample": "deviate", "score": "bonus"}


class Exploration(State):
    """A way to explore that acts on θ̂ + scale · deviation, on any action set.

    A subclass writes the hook `member` if it has `members`, and otherwise `deviate`. Hooks are marked `@compiled`.

    Parameters
    ----------
    members
        The number of equally likely deviations, or 0 for infinitely many. With members, probabilities are exact.
    symmetric
        Whether a member is used with a random sign.
    **fields
        Numbers and arrays, which the hooks read and write as attributes, and which are saved with the policy.

    Examples
    --------
    >>> from fastens.extend import Exploration, compiled
    >>> class Posterior(Exploration):
    ...     needs_factors = True
    ...
    ...     @compiled
    ...     def deviate(self, fit, stream, out):
    ...         fit.draw(stream, out)
    """

    needs_factors: ClassVar[bool] = False
    """Set this to True in a class whose hooks call `fit.draw`."""

    unsaved = ("members", "signs")

    members: int
    signs: int

    def __init__(self, *, members: int = 0, symmetric: bool = False, **fields: Any) -> None:
        members, kind = check.integer(members, "members", low=0), type(self)
        if taken := [name for name in fields if hasattr(kind, name) or name == "signs"]:
            raise TypeError(f"the field {taken[0]} of {kind.__name__} would hide an attribute of that name")
        _refuse_mistaken_hooks(kind)
        has_member, has_deviate = self._defines("member"), self._defines("deviate")
        if not has_member and members > 1 - has_deviate:
            raise TypeError(f"{kind.__name__} has members={members}, so it must define member(fit, number, out)")
        if has_member and not (members or has_deviate):
            raise TypeError(f"{kind.__name__} defines member, so it must be given the number of members")
        super().__init__(members=members, signs=1 + check.flag(symmetric, "symmetric"), **fields)

    def _defines(self, hook: str) -> bool:
        return getattr(type(self), hook) is not getattr(Exploration, hook)

    @inlined
    def start(self, fit: Any, stream: Array) -> None:
        """Draw whatever is random before the first round."""

    @inlined
    def member(self, fit: Any, number: int, out: Array) -> None:
        """Write the deviation of one member to `out`."""
        for j in range(out.size):
            out[j] = 0.0

    @inlined
    def deviate(self, fit: Any, stream: Array, out: Array) -> None:
        """Write one draw of the deviation to `out`."""
        number, sign = self._draw_member(stream)
        self.member(fit, number, out)
        for j in range(out.size):
            out[j] *= sign

    @inlined
    def observe(self, fit: Any, seen: Observation, stream: Array) -> None:
        """Update the fields after the fit has learnt from `seen`, an `Observation`.

        A `merge` shows a few made-up rows that have the same sums as the real ones.
        """

    @inlined
    def discount(self, fit: Any, factor: float) -> None:
        """Update the fields after forgetting has multiplied V by `factor`."""

    @inlined
    def redraw(self, fit: Any, root: Array, stream: Array) -> None:
        """Set the fields anew after the fit has been rebuilt, so that V is now rootᵀ root."""

    @inlined
    def _draw_member(self, stream: Array) -> tuple[int, float]:
        variants = self.signs * self.members
        number = random.below(stream, variants) if variants > 1 else 0
        is_negative = number >= self.members > 0
        return number - self.members * is_negative, 1.0 - 2.0 * is_negative

    @inlined
    def _write_members(self, fit: Any, out: Array, panel: Array) -> None:
        """The first members, one in each row. `panel` is scratch."""
        for number in range(len(out)):
            self.member(fit, number, out[number])

    @inlined
    def _reseed(self, stream: Array) -> None:
        """Take new streams for a run that starts from what another has learnt."""

    @inlined
    def _after_factoring(self, fit: Any) -> None:
        """V is about to become too ill-conditioned for its inverse."""

    @inlined
    def _settle(self) -> int:
        """Bring the saved fields up to date. Returns a number that settles their shapes."""
        return 0

    @inlined
    def _member_sd(self) -> float:
        """Of a member's deviation, in units of the posterior's."""
        return 1.0

    @inlined
    def _is_random(self) -> bool:
        return True

    @inlined
    def _arm_bonus(self, fit: Any, x: Array, luck: float, stream: Array, scratch: Array) -> float:
        """One draw of what is added to the score of x, over the scale. The intercept has a Gaussian one."""
        self.deviate(fit, stream, scratch)
        bonus = dot(x, scratch)
        if fit.has_intercept:
            bonus += math.sqrt(fit.intercept_variance()) * random.normal(stream) - dot(fit.mean_row(), scratch)
        return bonus


class Scorer(Exploration):
    """A way to explore that acts on the estimate plus scale · `bonus`(x), over a finite set or the arms of `PerArm`.

    Parameters
    ----------
    **fields
        As for `Exploration`.

    Examples
    --------
    >>> from fastens.extend import Scorer, compiled
    >>> class Curious(Scorer):
    ...     @compiled
    ...     def bonus(self, fit, x):
    ...         return fit.variance(x)
    """

    def __init__(self, **fields: Any) -> None:
        super().__init__(members=0, symmetric=False, **fields)

    @inlined
    def prepare(self, fit: Any, luck: float, stream: Array) -> None:
        """Draw what is random in a round. `luck` is uniform on [0, 1), and the same for all arms of `PerArm`."""

    @inlined
    def bonus(self, fit: Any, x: Array) -> float:
        """Return the bonus of x, which is multiplied by the scale and added to its estimated score."""
        return 0.0

    @inlined
    def _arm_bonus(self, fit: Any, x: Array, luck: float, stream: Array, scratch: Array) -> float:
        self.prepare(fit, luck, stream)
        return self.bonus(fit, x)


class Optimist(Scorer):
    """A `Scorer` whose bonus is `boldness` times the width of x. It has LinUCB's speed, and plays a `Ball` too.

    `boldness` is 1 until `prepare` sets it. On a `Ball`, one below 0 counts as 0.

    Parameters
    ----------
    **fields
        As for `Exploration`.

    Examples
    --------
    >>> from fastens.extend import Optimist, compiled
    >>> class Moody(Optimist):
    ...     @compiled
    ...     def prepare(self, fit, luck, stream):
    ...         self.boldness = 2 * luck
    """

    boldness: float

    def __init__(self, **fields: Any) -> None:
        if type(self).bonus is not Optimist.bonus:  # the search would ignore it
            raise TypeError(f"{type(self).__name__} defines bonus, so it must derive from Scorer and not from Optimist")
        super().__init__(boldness=1.0, **fields)

    @inlined
    def bonus(self, fit: Any, x: Array) -> float:
        """`boldness` times the width."""
        return self.boldness * math.sqrt(fit.variance(x))

    @inlined
    def _boldness(self) -> float:
        return self.boldness


class Selector(Exploration):
    """A way to explore that sees all the allowed actions of a finite set at once, and chooses one.

    A subclass writes the hook `select`. It may set `self.done = True`, which ends its run in a simulation.

    Parameters
    ----------
    **fields
        As for `Exploration`.

    Examples
    --------
    >>> from fastens.extend import Selector, compiled
    >>> class InTurn(Selector):
    ...     @compiled
    ...     def select(self, fit, actions, stream):
    ...         self.done = fit.steps >= 99
    ...         return fit.steps % len(actions)
    """

    done: int

    def __init__(self, **fields: Any) -> None:
        if type(self).select is Selector.select:
            raise TypeError(f"{type(self).__name__} must define select(fit, actions, stream)")
        super().__init__(members=0, symmetric=False, done=0, **fields)

    @inlined
    def select(self, fit: Any, actions: Array, stream: Array) -> int:
        """Return the index of the chosen row of `actions`, a (K, d) array of those that are allowed."""
        return 0


def _refuse_mistaken_hooks(kind: type) -> None:
    """A method that looks like a hook, and that no other method calls, would silently do nothing."""
    classes = [cls for cls in kind.__mro__[:-1] if not is_own(cls)]
    members = {name: getattr(value, "py_func", value) for cls in classes for name, value in vars(cls).items()}
    methods = {name: value for name, value in members.items() if hasattr(value, "__code__")}
    called = {name for method in methods.values() for name in method.__code__.co_names}
    inherited = {name for cls in kind.__mro__ if cls not in classes for name in vars(cls)}
    for name in methods.keys() - called - inherited:
        hook = _MISTAKEN_HOOKS.get(name) or next(iter(difflib.get_close_matches(name, _HOOKS, 1, 0.8)), None)
        if hook is not None:
            code, owner = methods[name].__code__, "Selector" if hook == "select" else "Scorer"
            advice = f"the hook is named {hook}" if hook != name else f"derive from {owner} for that hook"
            place = f"{code.co_filename}, line {code.co_firstlineno}"
            raise TypeError(f"{place}: nothing calls {kind.__name__}.{name}; {advice}")
