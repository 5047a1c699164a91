"""Environments. Their public names are exported by `fastens`."""

from fastens.environments._base import Environment, World
from fastens.environments._dataset import DatasetBandit
from fastens.environments._instances import RandomInstances, on_sphere
from fastens.environments._linear import NOISE_LAWS, LinearBandit
from fastens.environments._log import LogBandit

__all__ = [
    "NOISE_LAWS",
    "DatasetBandit",
    "Environment",
    "LinearBandit",
    "LogBandit",
    "RandomInstances",
    "World",
    "on_sphere",
]
