"""Checking updates, and making a model of them. Both go one tensor at a time."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedinspect.compression import Expanded, compress, compressed_layout
from fedinspect.task import Training
from fedinspect.tensors import Array, Layout, Tensors, layout_of

Weights = dict[str, Array]
Weighted = Sequence[tuple[float, Tensors]]  # each update, after its part in the step

VARIANCE = "running_var"
TINY = 1e-8


def as_sent(settings: Training, update: Tensors) -> Tensors:
    return compress(update) if settings.compress else update


def update_layout(settings: Training, model: Layout) -> Layout:
    return compressed_layout(model) if settings.compress else model


def fault_in(settings: Training, update: Tensors, base: Tensors) -> str | None:
    """Why this update, as it was sent, cannot be applied to the model, if it cannot."""
    layout = layout_of(base)
    given, wanted = layout_of(update), update_layout(settings, layout)
    if stray := sorted(given.keys() ^ wanted.keys()):
        return f"tensor {stray[0][:100]!r} is {'missing' if stray[0] in wanted else 'unknown'}"
    for name, form in wanted.items():
        if given[name] != form:
            return f"tensor {name} is {given[name]}, not {form}"
    with np.errstate(all="ignore"):
        for name, change in as_trained(settings, update, layout).items():
            if change.dtype.kind == "f" and not _is_moderate(change):
                huge = np.isfinite(change).all()
                return f"tensor {name} holds {'a huge number' if huge else 'NaN or infinity'}"
            if name.endswith(VARIANCE) and (base[name] + change < 0).any():
                return f"tensor {name} makes a variance negative"
    return None


def velocity_layout(settings: Training, model: Layout) -> Layout:
    moving = _momentum(settings) > 0
    return {name: form for name, form in model.items() if moving and form.dtype.startswith("F")}


def parts_of(weights: Sequence[float], scales: Sequence[float] | float = 1) -> list[float]:
    """Each update's part in the weighted mean, once it is clipped by its scale."""
    return [float(part) for part in np.multiply(weights, scales) / sum(weights)]


def server_step(
    settings: Training, base: Tensors, velocity: Tensors, updates: Weighted
) -> tuple[Weights, Weights]:
    """The next model and velocity, whole."""
    steps = list(tensor_steps(settings, base, velocity, updates))
    model = {name: new for name, new, _ in steps}
    return model, {name: speed for name, _, speed in steps if speed is not None}


def tensor_steps(
    settings: Training, base: Tensors, velocity: Tensors, updates: Weighted
) -> Iterator[tuple[str, Array, Array | None]]:
    """Each tensor's name, next value and velocity. Updates are summed in the order given.

    FedAvgM adds Nesterov momentum to their weighted mean. BatchNorm's statistics move with the
    weights that they describe. A variance moves by its logarithm, so that momentum cannot carry it
    below zero. The first round adds no velocity: its step, away from an untrained head, is far
    larger than any that should follow.
    """
    momentum, layout = _momentum(settings), layout_of(base)
    trained = [(part, as_trained(settings, update, layout)) for part, update in updates]
    for name, old in base.items():
        mean = _weighted_mean(trained, name, old)
        if name.endswith(VARIANCE):
            mean = np.maximum(mean, -old)  # against rounding
        new, speed = old + mean, None
        if old.dtype.kind != "f":
            new = np.rint(new)
        elif momentum:
            new, speed = _pushed(name, old, new, mean, momentum, velocity.get(name))
        yield name, np.asarray(new, old.dtype), speed


def _is_moderate(change: Array) -> bool:
    """Too small to carry any finite number past the largest: under 5e30 for float32."""
    limit = np.finfo(change.dtype).max * np.finfo(change.dtype).eps / 8
    return bool(-limit < change.min(initial=0) and change.max(initial=0) < limit)


def _pushed(
    name: str, old: Array, new: Array, mean: Array, momentum: float, velocity: Array | None
) -> tuple[Array, Array]:
    is_variance = name.endswith(VARIANCE)
    if velocity is not None:
        with np.errstate(all="ignore"):
            step = np.log((new + TINY) / (old + TINY)) if is_variance else mean
            speed = momentum * velocity + step
            further = new * np.exp(momentum * speed) if is_variance else new + momentum * speed
            pushed = np.asarray(further, old.dtype), np.asarray(speed, old.dtype)
        # Screening vouches for the mean, but not for going past it.
        if all(np.isfinite(each).all() for each in pushed):
            return pushed
    return new, np.zeros_like(old)


def _weighted_mean(updates: Weighted, name: str, like: Array) -> Array:
    dtype = np.result_type(like, np.float32)
    mean, term = np.zeros(like.shape, dtype), np.empty(like.shape, dtype)
    for part, update in updates:
        mean += np.multiply(update[name], part, out=term, dtype=dtype)
    return mean


def as_trained(settings: Training, update: Tensors, layout: Layout) -> Tensors:
    return Expanded(update, layout) if settings.compress else update


def _momentum(settings: Training) -> float:
    return settings.server_momentum if settings.strategy == "fedavgm" else 0
