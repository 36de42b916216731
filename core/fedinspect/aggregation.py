"""Checking updates, and making a model of them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedinspect.task import Training

Weights = dict[str, NDArray[Any]]

VARIANCE = "running_var"
TINY = 1e-8


def fault_in(update: Weights, base: Weights) -> str | None:
    """Why this update cannot be applied to the model, if it cannot."""
    if stray := sorted(update.keys() ^ base.keys()):
        return f"tensor {stray[0][:100]!r} is {'missing' if stray[0] in base else 'unknown'}"
    for name, old in base.items():
        change = update[name]
        if (change.shape, change.dtype) != (old.shape, old.dtype):
            return f"tensor {name} is {change.dtype}{change.shape}, not {old.dtype}{old.shape}"
        with np.errstate(over="ignore"):
            new = old + change
        if not np.isfinite(new).all():
            return f"tensor {name} holds NaN or infinity"
        if name.endswith(VARIANCE) and (new < 0).any():
            return f"tensor {name} makes a variance negative"
    return None


def weighted_mean(updates: Iterable[tuple[float, Weights]]) -> Weights:
    """Sums in the order given, one update at a time, so memory does not grow with their number."""
    total = 0.0
    sums: Weights = {}
    for weight, update in updates:
        total += weight
        for name, change in update.items():
            sums[name] = sums.get(name, 0) + weight * change.astype(np.float64)
    return {name: np.asarray(summed / total) for name, summed in sums.items()}


def server_step(
    settings: Training, base: Weights, velocity: Mapping[str, NDArray[Any]], mean: Weights
) -> tuple[Weights, Weights]:
    """The next model and velocity. FedAvgM adds Nesterov momentum; the others add just the mean.

    BatchNorm's statistics move with the weights that they describe. A variance moves by its
    logarithm, so that momentum cannot carry it below zero. The first round adds no velocity: its
    step, away from an untrained head, is far larger than any that should follow.
    """
    momentum = settings.server_momentum if settings.strategy == "fedavgm" else 0
    model: Weights = {}
    next_velocity: Weights = {}
    for name, old in base.items():
        new = old + mean[name]
        if old.dtype.kind != "f":
            new = np.rint(new)
        elif momentum:
            is_variance = name.endswith(VARIANCE)
            step = np.log((new + TINY) / (old + TINY)) if is_variance else mean[name]
            speed = momentum * velocity[name] + step if velocity else np.zeros_like(step)
            next_velocity[name] = np.asarray(speed, old.dtype)
            new = new * np.exp(momentum * speed) if is_variance else new + momentum * speed
        model[name] = np.asarray(new).astype(old.dtype)
    return model, next_velocity
