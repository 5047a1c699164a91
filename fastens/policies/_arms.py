"""The compiled side of `PerArm`: a stack of models, one for each arm."""

import math
from typing import Any

import numpy as np

from fastens._runtime import (
    Array,
    State,
    compiled,
    inlined,
    memory,
    outlined,
    overwrite,
    require,
    rows,
    shared,
    sibling,
    stack,
)
from fastens.actions import Chooser, Leaders, vote
from fastens.kernels import random
from fastens.kernels.products import copy_row, dot, rescale
from fastens.policies._model import Model, load_row
from fastens.policies._scale import Scale


class Arms(State):
    """Models fit rewards less `origin`, the first reward. Centred, they shrink towards the mean of all rewards."""

    saved = ("stream", "models", "key", "born", "steps", "origin", "total", "mass")

    models: Any  # a stack, which compiled code sees as its first row
    room: Any  # the stack of which `models` is the start
    stride: int
    count: int
    scale: Scale
    epsilon: float
    centred: int
    stream: Array
    spare_stream: Array
    key: int
    born: int  # arms ever started, which numbers their streams
    steps: int
    origin: float
    total: float
    mass: float
    row: Array
    scores: Array
    assessed: Array
    leaders: Leaders

    def __init__(self, model: Model, count: int, scale: Scale, epsilon: float, centred: bool) -> None:
        models = stack(model, count)
        super().__init__(
            room=shared(models),
            models=shared(models),
            scores=shared(np.zeros(count)),
            assessed=shared(np.zeros((count, 2))),
            stride=memory(model).nbytes,
            count=count,
            epsilon=epsilon,
            centred=centred,
            **dict.fromkeys(("key", "born", "steps"), 0),
            **dict.fromkeys(("origin", "total", "mass"), 0.0),
            stream=random.new_stream(),
            spare_stream=random.new_stream(),
            scale=scale,
            row=np.zeros_like(model.parameter),
            leaders=Leaders(1),
        )

    def check(self) -> None:
        require(0 <= self.steps < 2**62 and self.mass >= 0, "steps or mass")

    def copy(self) -> "Arms":
        twin = super().copy()
        twin.resize(self.models.copy(), self.count)
        return twin

    @inlined
    def is_unsafe(self) -> bool:
        unsafe = 0
        for arm in range(self.count):
            unsafe |= self._model(arm).ridge.unsafe
        return unsafe != 0

    def resize(self, room: Any, count: int) -> None:
        self.room, self.models, self.count = room, rows(room, slice(count)), count
        self.scores, self.assessed = np.zeros(count), np.zeros((count, 2))

    @compiled
    def select(self, context: Array) -> int:
        """The position in `arms` of the arm chosen for a context."""
        arm = self.try_select(context) if context.size == self.models.ridge.dim else -1
        if arm < 0:
            raise ValueError("select needs a context of length dim, finite and at most 1e100")
        return arm

    @compiled
    def update(self, context: Array, arm: int, reward: float) -> None:
        """Learn the reward of the arm at this position."""
        fits = context.size == self.models.ridge.dim and 0 <= arm < self.count
        if not fits or self.try_update(context, arm, reward) < 0:
            raise ValueError("update needs a context of length dim, an arm's position and a reward, all in range")

    @inlined
    def _model(self, arm: int) -> Any:
        return sibling(self.models, arm * self.stride)

    @outlined
    def start(self, key: int, run: int) -> None:
        random.seed(self.stream, key, run, 0)
        self.key = random.next_key(self.stream)
        for arm in range(self.count):
            self.start_arm(arm)

    @compiled
    def start_arm(self, arm: int) -> None:
        random.seed(self.spare_stream, self.key, self.born, 0)
        self.born += 1
        self._model(arm).start(self.spare_stream)

    @inlined
    def _centre(self) -> float:
        return self.total / self.mass if self.centred and self.mass > 0.0 else 0.0

    @inlined
    def _mean(self, ridge: Any, x: Array, centre: float) -> float:
        """The predicted reward, less `origin` and the centre."""
        return dot(x, ridge.theta) - centre * dot(x, ridge.offset_fit)

    @inlined
    def _squares(self, ridge: Any, centre: float) -> float:
        return max(ridge.squares - centre * (2.0 * ridge.offset_products - centre * ridge.offset_squares), 0.0)

    @compiled
    def _assess(self, x: Array) -> None:
        """Each arm's mean and scale, which all draws for this context share."""
        centre, squares, mass = self._centre(), 0.0, 0.0
        for arm in range(self.count):
            squares += self._squares(self._model(arm).ridge, centre)
            mass += self._model(arm).ridge.mass
        for arm in range(self.count):
            model = self._model(arm)
            mean, own = self._mean(model.ridge, x, centre), self._squares(model.ridge, centre)
            scale = self.scale.of_arm(model.ridge, self.steps, own, min(mean, 0.0), squares / mass, mass / self.count)
            self.assessed[arm, 0], self.assessed[arm, 1] = mean, scale

    @compiled
    def _score(self, x: Array, variant: int, stream: Array) -> None:
        for arm in range(self.count):
            bonus = self._model(arm).bonus(x, variant, stream)
            self.scores[arm] = self.assessed[arm, 0] + self.assessed[arm, 1] * bonus

    @compiled
    def _choose(self, x: Array, leaders: Leaders) -> int:
        leaders.clear(random.next_key(self.stream), -math.inf)
        if self.epsilon > 0.0 and random.uniform(self.stream) < self.epsilon:
            for arm in range(self.count):
                self.scores[arm] = 0.0
        else:
            self._assess(x)
            self._score(x, random.below(self.stream, self.models.variants()), self.stream)
        for arm in range(self.count):
            if leaders.allows(arm):
                leaders.offer(self.scores[arm], arm)
        leaders.sort()
        return leaders.indices[0]

    @compiled
    def _observe(self, x: Array, arm: int, reward: float, root_weight: float) -> None:
        model = self._model(arm)
        if self.centred and self.mass == 0.0 and root_weight > 0.0:
            self.origin = reward
        self.total = model.ridge.forgetting * self.total + root_weight**2 * (reward - self.origin)
        # Once positive it must stay so, or the origin would move under the fits.
        self.mass = max(model.ridge.forgetting * self.mass + root_weight**2, min(self.mass, 1e-300))
        self.steps += 1
        model.observe(x, root_weight * (reward - self.origin), root_weight)

    @inlined
    def ask(self, context: Chooser) -> None:
        context.index = self._choose(context.chosen, self.leaders)

    @inlined
    def learn(self, x: Array, index: int, reward: float) -> None:
        self._observe(x, index, reward, 1.0)

    @outlined
    def restart(self, template: Any, key: int, run: int) -> None:
        for arm in range(self.count):
            overwrite(self._model(arm), template._model(arm))
        self.born, self.steps, self.origin = template.born, template.steps, template.origin
        self.total, self.mass = template.total, template.mass
        random.seed(self.stream, key, run, 0)
        self.key = random.next_key(self.stream)
        for arm in range(0 if self.steps else self.count):
            self.start_arm(arm)

    @compiled
    def try_select(self, context: Array) -> int:
        """−1, with nothing changed, if a number is out of range."""
        return self._choose(self.row, self.leaders) if load_row(self.row, context, 0.0) else -1

    @compiled
    def try_update(self, context: Array, arm: int, reward: float) -> int:
        """−1 with nothing changed if a number is out of range; otherwise whether V⁻¹ has become unsafe."""
        if not load_row(self.row, context, reward):
            return -1
        self._observe(self.row, arm, float(reward), 1.0)
        return self._model(arm).ridge.unsafe

    @compiled
    def teach(self, contexts: Array, arms: Array, rewards: Array, root_weights: Array) -> bool:
        unsafe = False
        for i in range(len(contexts)):
            copy_row(self.row, contexts, i)
            rescale(self.row, root_weights[i], self.row)
            self._observe(self.row, arms[i], rewards[i], root_weights[i])
            unsafe |= self._model(arms[i]).ridge.unsafe == 1
        return unsafe

    @compiled
    def rank_rows(self, contexts: Array, masks: Array, leaders: Leaders, out: Array) -> None:
        """`masks` has one row for all contexts, or one for each."""
        for i in range(len(contexts)):
            copy_row(self.row, contexts, i)
            leaders.restrict(masks[i % len(masks)])
            self._choose(self.row, leaders)
            for place in range(out.shape[1]):
                out[i, place] = leaders.indices[place]

    @compiled
    def count_votes(self, contexts: Array, masks: Array, draws: int, out: Array) -> int:
        """Add the votes of every variant, or of `draws` draws, to `out`. Returns their number."""
        draws = self.models.variants() or draws
        random.seed(self.spare_stream, self.stream[0], self.stream[3], 1)
        for i in range(len(contexts)):
            copy_row(self.row, contexts, i)
            self._assess(self.row)
            for variant in range(draws):
                self._score(self.row, variant, self.spare_stream)
                vote(self.scores, masks[i % len(masks)], out[i])
        return draws

    @compiled
    def predict(self, contexts: Array, out: Array) -> None:
        centre = self._centre()
        for i in range(len(contexts)):
            copy_row(self.row, contexts, i)
            for arm in range(self.count):
                out[i, arm] = self.origin + (centre + self._mean(self._model(arm).ridge, self.row, centre))
