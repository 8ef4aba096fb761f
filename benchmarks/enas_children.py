"""Time the two ways to train a new child in each iteration, on the default ENAS preset.

python benchmarks/enas_children.py [CONFIG] [key=value ...]
"""

from __future__ import annotations

import statistics
import sys
import time
from typing import Callable

from nnabla_core import Command, Engine, Scope, constant, run_command

# isort: split

import nnabla.solvers as S
import numpy as np

from enas import SearchConfig, training
from enas.data import open_splits
from enas.networks import layers
from enas.searching import SearchTask

ROUNDS = 3
CHILDREN = 8


def direct(task: SearchTask) -> Callable[[list[int]], None]:
    """Build each child's own graph, and let nnabla run it. Only the chosen operations run."""
    solver = S.Momentum(0.01)
    batch = task.batches(0)
    mode = layers.Mode(constant(0))

    def train(decisions: list[int]) -> None:
        child = task.space.decode(decisions)
        with Scope("child") as scope:  # fresh weights take as long as shared ones
            maps = child.network(constant(batch["image"]), task.config.model, mode)
            logits = layers.classify(maps[-1], len(task.splits.classes))
        loss = training.cross_entropy(logits, constant(batch["label"]))
        solver.set_parameters(scope.parameters(), reset=True, retain_state=False)
        solver.zero_grad()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        solver.update()

    return train


def compare(config: SearchConfig) -> None:
    """Time both ways in turns, on the same children, and print the medians."""
    splits = open_splits(config.data, config.split)
    task = SearchTask(splits, training.completed(config, splits), Engine("xla", "cpu"))
    batch = task.batches(0)
    random = np.random.default_rng(0)

    def one_graph(decisions: list[int]) -> None:
        task.train_child(0, decisions=decisions, **batch)
        task.engine.wait()

    ways = {"one graph, on XLA": one_graph, "each child directly, on nnabla": direct(task)}
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(ROUNDS):
        children = [task.space.random_decisions(random) for _ in range(CHILDREN)]
        for name, train in ways.items():
            for child in children:
                began = time.perf_counter()
                train(child)
                times[name].append(time.perf_counter() - began)
    for name, seconds in times.items():
        print(f"{name}: median {1000 * statistics.median(seconds):.0f} ms")


if __name__ == "__main__":
    command = Command(compare, SearchConfig, __doc__, preset="enas/fashion-macro")
    sys.exit(run_command("python benchmarks/enas_children.py", command))
