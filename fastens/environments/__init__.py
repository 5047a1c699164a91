"""Environments. Their public names are exported by `fastens`."""

from fastens.environments._base import (
    ChangingWorld,
    Environment,
    World,
    extra_totals,
    open_round,
    restart_world,
    write_totals,
)
from fastens.environments._dataset import DatasetBandit, arm_labels, column_names
from fastens.environments._instances import RandomInstances, on_sphere
from fastens.environments._linear import NOISE_LAWS, LinearBandit, subgaussian_constant
from fastens.environments._log import LogBandit
from fastens.environments._stretches import Source, in_force, instance_count, stretches

__all__ = [
    "NOISE_LAWS",
    "ChangingWorld",
    "DatasetBandit",
    "Environment",
    "LinearBandit",
    "LogBandit",
    "RandomInstances",
    "Source",
    "World",
    "arm_labels",
    "column_names",
    "extra_totals",
    "in_force",
    "instance_count",
    "on_sphere",
    "open_round",
    "restart_world",
    "stretches",
    "subgaussian_constant",
    "write_totals",
]
