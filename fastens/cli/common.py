"""Flags and output that several commands share."""

import argparse
import contextlib
import json
import math
import os
import re
import sys
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from fastens._runtime import csv_text, require_extra, write_atomically
from fastens.policies import POLICIES, Policy, build_policy


def add_policy_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--policy",
        action="append",
        metavar="NAME[:OPTION=VALUE,...]",
        help=f"one of {', '.join(POLICIES)}, as in ensemble:ensemble_size=16,scale=0.5; repeat it to compare",
    )


def parse_policies(specs: Sequence[str], dim: int, regularization: float | None = None) -> dict[str, Policy]:
    policies = {}
    for spec in specs:
        if spec in policies:
            raise ValueError(f"--policy {spec} is given twice")
        name, _, settings = spec.partition(":")
        pairs = [setting.partition("=") for setting in re.split(r",(?![^\[{]*[\]}])", settings) if setting]
        if not all(equals for _, equals, _ in pairs):
            raise ValueError(f"--policy {spec}: write each option as OPTION=VALUE")
        try:
            options = {key.strip(): _value(text) for key, _, text in pairs}
            policies[spec] = build_policy(name.lower(), dim, options, regularization)
        except (TypeError, ValueError) as error:
            raise ValueError(f"--policy {spec}: {error}") from None
    return policies


def _value(text: str) -> Any:
    """A TOML value, a number, or else a bare word."""
    for parse in (
        lambda text: tomllib.loads(f"value = {text.replace('True', 'true').replace('False', 'false')}")["value"],
        float,
    ):
        try:
            return parse(text)
        except ValueError:
            continue
    return text.strip()


def add_worker_flags(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=int, help="threads (default: all cores)")
    where.add_argument("--scheduler", metavar="ADDRESS", help="run on the Dask cluster at tcp://HOST:PORT")


@contextlib.contextmanager
def executor_at(address: str | None) -> Iterator[Executor | None]:
    """The executor of the Dask scheduler at an address, or None without one."""
    if address is None:
        yield None
        return
    if not re.fullmatch(r"(\w+://)?[^/\s]+:\d+/?", address):
        raise ValueError(f"--scheduler must be an address such as tcp://HOST:8786, not {address!r}")
    distributed = require_extra("distributed", "dask")
    try:
        client = distributed.Client(address.rstrip("/"), set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise ConnectionError(f"--scheduler {address}: cannot reach a Dask scheduler ({error})") from None
    with contextlib.closing(client):
        if not client.nthreads():
            print(f"waiting for a worker to join {address}", file=sys.stderr)
        try:
            yield client.get_executor()
        except distributed.KilledWorker:
            raise ChildProcessError("several workers died on one task; they may be short of memory") from None


def check_outputs(outputs: Mapping[str, str | None], inputs: Sequence[str | None] = ()) -> None:
    """Refuse, before any work, a flag's file that cannot be written or that would replace another file in use."""
    taken = {Path(path).resolve() for path in inputs if path}
    for flag, name in outputs.items():
        if name is None:
            continue
        path = Path(name).resolve()
        if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            raise ValueError(f"{flag} {name}: it must be a file in a folder that exists and can be written to")
        if path in taken:
            raise ValueError(f"{flag} {name} would overwrite another file of this command")
        taken.add(path)
        if flag == "--plot":
            formats = require_extra("matplotlib.backend_bases", "plot").FigureCanvasBase.get_supported_filetypes()
            if path.suffix[1:].lower() not in formats:
                raise ValueError(f"--plot {name}: end the name in an image format such as .png, .svg or .pdf")


def save_plot(path: str, draw: Callable[[Any], object]) -> None:
    """Call `draw` with new axes and write the figure. It needs no display."""
    figure = require_extra("matplotlib.figure", "plot").Figure(figsize=(7, 4.5), layout="constrained")
    draw(figure.subplots())
    with write_atomically(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower(), dpi=120)


def save_csv(path: str, frame: Any) -> None:
    text = frame.select_dtypes(exclude=["number", "bool"]).columns
    frame = frame.assign(**{name: frame[name].map(lambda cell: csv_text(str(cell))) for name in text})
    with write_atomically(path) as file:
        frame.rename(columns=csv_text).to_csv(file, index=False)


def print_json(content: Any) -> None:
    print(json.dumps(_without_nan(content), indent=1, allow_nan=False))


def _without_nan(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
