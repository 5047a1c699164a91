"""What a policy adds to its fit: a way to explore. docs/extending.md describes every hook."""

from typing import Any, ClassVar

from fastens._runtime import Array, State, check, inlined
from fastens.fits import Fit, Observation
from fastens.kernels import random
from fastens.kernels.products import clear, dot, rescale


class Exploration(State):
    """Acts on θ̂ + scale · deviation. A subclass writes `member` if it has `members`, and otherwise `deviate`.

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
    """Whether it calls `fit.draw`."""
    _follows_blocks: ClassVar[bool] = False  # whether its hooks cope with a V that is ahead and a θ̂ that is behind

    unsaved = ("members", "signs")

    members: int
    signs: int

    def __init__(self, *, members: int = 0, symmetric: bool = False, **fields: Any) -> None:
        if taken := [name for name in fields if hasattr(type(self), name) or name == "signs"]:
            raise TypeError(f"the field {taken[0]} of {type(self).__name__} would hide an attribute of that name")
        members, kind = check.integer(members, "members", low=0), type(self)
        has_member, has_deviate = kind.member is not Exploration.member, kind.deviate is not Exploration.deviate
        if not has_member and members > 1 - has_deviate:
            raise TypeError(f"{kind.__name__} has members={members}, so it must define member(fit, number, out)")
        if has_member and not (members or has_deviate):
            raise TypeError(f"{kind.__name__} defines member, so it must be given the number of members")
        super().__init__(members=members, signs=1 + check.flag(symmetric, "symmetric"), **fields)

    @inlined
    def start(self, fit: Fit, stream: Array) -> None:
        """Draw whatever is random before the first round."""

    @inlined
    def member(self, fit: Fit, number: int, out: Array) -> None:
        """Write the deviation of one member to `out`."""
        clear(out)

    @inlined
    def deviate(self, fit: Fit, stream: Array, out: Array) -> None:
        """Write one draw of the deviation to `out`."""
        number, sign = self._draw_member(stream)
        self.member(fit, number, out)
        rescale(out, sign, out)

    @inlined
    def _write_members(self, fit: Fit, out: Array, panel: Array) -> None:
        """The first members, one in each row. `panel` is scratch."""
        for number in range(len(out)):
            self.member(fit, number, out[number])

    @inlined
    def _draw_member(self, stream: Array) -> tuple[int, float]:
        variants = self.signs * self.members
        number = random.below(stream, variants) if variants > 1 else 0
        is_negative = number >= self.members > 0
        return number - self.members * is_negative, 1.0 - 2.0 * is_negative

    @inlined
    def observe(self, fit: Fit, seen: Observation, stream: Array) -> None:
        """Follow the fit, which has just learnt from `seen`."""

    @inlined
    def discount(self, fit: Fit, factor: float) -> None:
        """Follow the fit, whose V has just been multiplied by `factor`."""

    @inlined
    def redraw(self, fit: Fit, root: Array, stream: Array) -> None:
        """Follow the fit, whose λ has just moved, so that V is now rootᵀ root."""

    @inlined
    def _reseed(self, stream: Array) -> None:
        """Take new streams for a run that starts from what another has learnt."""

    @inlined
    def _after_factoring(self, fit: Fit) -> None:
        """V is about to become too ill-conditioned for its inverse."""

    @inlined
    def _settle(self) -> int:
        """Bring the saved fields up to date. Returns a number that settles their shapes."""
        return 0

    @inlined
    def _is_random(self) -> bool:
        return True

    @inlined
    def _arm_bonus(self, fit: Fit, x: Array, luck: float, stream: Array, scratch: Array) -> float:
        """One draw of what is added to the score of x, over the scale."""
        self.deviate(fit, stream, scratch)
        return dot(x, scratch)
