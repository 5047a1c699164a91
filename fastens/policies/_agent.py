"""A model with its scale and its generator: what `policy.state` is, and what the simulation loop plays."""

import math
from typing import Any

import numpy as np

from fastens._runtime import LIMIT, Array, State, compiled, inlined, outlined, overwrite, shared
from fastens.actions import Search
from fastens.kernels import random
from fastens.kernels.products import copy_row, dot, is_within
from fastens.policies._model import Model, load_row
from fastens.policies._scale import Scale


class Agent(State):
    saved = ("stream", "model")

    model: Any
    scale: Scale
    epsilon: float
    stream: Array
    row: Array
    plain: Search

    def __init__(self, model: Model, scale: Scale, epsilon: float) -> None:
        row, plain = np.zeros_like(model.parameter), Search(model.ridge.dim)
        super().__init__(epsilon=epsilon, stream=random.new_stream(), row=row, scale=scale, model=model, plain=plain)

    @inlined
    def is_unsafe(self) -> bool:
        return bool(self.model.ridge.unsafe)

    @compiled
    def select(self, features: Array) -> int:
        """The index of the chosen row of a C-contiguous float64 (K, d) array."""
        if len(features) == 0 or features.shape[1] != self.model.ridge.dim:
            raise ValueError("select needs an array of shape (K, dim) with K ≥ 1")
        self.plain.point_at(features)
        return self._pick(self.plain)

    @compiled
    def select_from(self, catalogue: Search) -> int:
        """The index of the chosen action of `FiniteActions(...).state`."""
        if catalogue.scan.rows.doubles.shape[1] != self.model.ridge.dim:
            raise ValueError("select_from needs a catalogue of the policy's dim")
        return self._pick(catalogue)

    @compiled
    def update(self, x: Array, reward: float) -> None:
        """Learn from one row and its reward."""
        if x.size != self.model.ridge.dim or self.try_update(x, reward) < 0:
            raise ValueError("update needs x of length dim and a reward, all finite and at most 1e100")

    @outlined
    def start(self, key: int, run: int) -> None:
        random.seed(self.stream, key, run, 0)
        self.model.start(self.stream)

    @inlined
    def radius(self) -> float:
        return self.scale.of_model(self.model.ridge)

    @compiled
    def ask(self, chooser: Any) -> None:
        key = random.next_key(self.stream)
        if self.epsilon > 0.0 and random.uniform(self.stream) < self.epsilon:
            for j in range(self.row.size):
                self.row[j] = 0.0
            chooser.ask(self.row, key)  # every action ties
        else:
            self.model.propose(chooser, self.radius(), self.stream, key)

    @inlined
    def learn(self, x: Array, index: int, reward: float) -> None:
        self.model.observe(x, reward, 1.0)

    @outlined
    def restart(self, template: Any, key: int, run: int) -> None:
        overwrite(self.model, template.model)
        random.seed(self.stream, key, run, 0)
        if self.model.ridge.steps == 0:
            self.model.start(self.stream)

    @compiled
    def _pick(self, search: Search) -> int:
        self.ask(search)
        search.answer()
        return search.index

    @compiled
    def try_select(self, features: Array) -> int:
        """`select`, or −1 with nothing changed if a feature is out of range."""
        for row in range(len(features)):
            copy_row(self.row, features, row)
            if not is_within(self.row, LIMIT):
                return -1
        return self.select(features)

    @compiled
    def try_update(self, x: Array, reward: float) -> int:
        """−1 with nothing changed if a number is out of range; otherwise whether V⁻¹ has become unsafe."""
        if not load_row(self.row, x, reward):
            return -1
        self.model.observe(self.row, float(reward), 1.0)
        return self.model.ridge.unsafe

    @compiled
    def draw_rows(self, out: Array) -> None:
        for row in range(len(out)):
            self.model.draw(self.radius(), self.stream)
            for j in range(out.shape[1]):
                out[row, j] = self.model.parameter[j]

    @compiled
    def evaluate(self, features: Array, widths: bool, out: Array) -> None:
        ridge = self.model.ridge
        for row in range(len(features)):
            copy_row(self.row, features, row)
            out[row] = math.sqrt(ridge.variance(self.row)) if widths else dot(self.row, ridge.theta)


class Asker(State):
    agent: Agent

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent=shared(agent))

    @inlined
    def ask(self, chooser: Any, number: int) -> None:
        self.agent.ask(chooser)

    @inlined
    def review(self, search: Search, number: int, slate: Array) -> None:
        """The slate is all that is wanted."""
