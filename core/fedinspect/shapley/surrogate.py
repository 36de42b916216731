"""A Gaussian process that tells any coalition's outputs from those of a few.

A coalition's model is a point among the companies' models, given by its mix, and the outputs vary
smoothly from point to point. Two mixes `x` and `y` have the covariance

    matern(|(x - y) @ stretch|) - slope * |(x - y) @ likeness|^2 + roughness * [x == y]

The second term is a linear trend, and `likeness` comes from the companies' outputs alone. `stretch`
starts equal to it, and is then learnt: it finds the few directions, such as from clean labels to
noisy ones, along which the outputs bend. All outputs share the process, and as there are
thousands, a few dozen coalitions are enough to fit it.

Points and outputs are taken relative to those of the full coalition, which is the origin.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fedinspect.shapley.game import Array

UNLIKENESS = 0.1  # companies with the same outputs still have different models
STEPS, STRETCH_RATE, LOG_RATE = 80, 0.3, 0.15
FIRST_LOGS = (-2.0, -1.0, -9.0)
LOWEST_LOGS = (-6.0, -10.0, -16.0)
SAME = 1e-13


@dataclass(frozen=True)
class Kernel:
    likeness: Array
    stretch: Array
    logs: Array  # of the stretch's squared scale, the slope and the roughness

    @classmethod
    def from_singles(cls, products: Array) -> Self:
        """`products` holds the inner products of the single companies' outputs."""
        centring = np.eye(len(products)) - 1 / len(products)
        spread = centring @ products @ centring
        spread *= centring.trace() / (spread.trace() or 1)
        powers, axes = np.linalg.eigh((1 - UNLIKENESS) * spread + UNLIKENESS * centring)
        likeness = axes * np.sqrt(powers.clip(0)) @ axes.T
        return cls(likeness, likeness, np.array(FIRST_LOGS))

    def __call__(self, first: Array, second: Array) -> Array:
        scale, slope, roughness = np.exp(self.logs)
        a, b = first @ self.stretch, second @ self.stretch
        apart = _squared_distances(a, b)
        bend = _matern(scale * apart) + roughness * (apart < SAME)
        bend -= _matern(scale * (a**2).sum(1))[:, None] + _matern(scale * (b**2).sum(1)) - 1
        return np.asarray(bend + 2 * slope * (first @ self.likeness) @ (second @ self.likeness).T)

    def variances(self, points: Array) -> Array:
        scale, slope, roughness = np.exp(self.logs)
        bend = 2 - 2 * _matern(scale * ((points @ self.stretch) ** 2).sum(1))
        return np.asarray(bend + roughness + 2 * slope * ((points @ self.likeness) ** 2).sum(1))

    def fitted(self, points: Array, products: Array) -> "Kernel":
        """Adam's steps towards the greatest likelihood of outputs with these inner products."""
        if not products.any():
            return self
        size = self.stretch.size
        rates = np.repeat([STRETCH_RATE / len(self.stretch), LOG_RATE], [size, 3])
        kernel, mean, power = self, np.zeros(size + 3), np.zeros(size + 3)
        for step in range(1, STEPS + 1):
            gradient = kernel.gradient(points, products)
            mean += 0.1 * (gradient - mean)
            power += 0.001 * (gradient**2 - power)
            move = rates * mean / (1 - 0.9**step) / (np.sqrt(power / (1 - 0.999**step)) + 1e-8)
            stretch = kernel.stretch - move[:size].reshape(self.stretch.shape)
            kernel = replace(
                self, stretch=stretch, logs=(kernel.logs - move[size:]).clip(LOWEST_LOGS)
            )
        return kernel

    def gradient(self, points: Array, products: Array) -> Array:
        """Of `m log trace(S / K) + log det K`, by the stretch and then the logs."""
        scale, slope, roughness = np.exp(self.logs)
        inverse = np.linalg.inv(self(points, points))
        explained = inverse @ products
        by_entry = inverse - len(points) / explained.trace() * explained @ inverse
        trend = points @ self.likeness
        by_slope, by_roughness = 2 * slope * (by_entry @ trend * trend).sum(), by_entry.trace()
        # The origin is a point too, whose row cancels each of the others.
        points, by_entry = np.pad(points, ((0, 1), (0, 0))), np.pad(by_entry, (0, 1))
        by_entry[-1] -= by_entry.sum(0)
        by_entry[:, -1] -= by_entry.sum(1)
        stretched = points @ self.stretch
        apart = scale * _squared_distances(stretched, stretched)
        pull = by_entry * (1 + np.sqrt(apart)) * np.exp(-np.sqrt(apart)) / -6
        by_stretch = 4 * scale * points.T @ (pull.sum(1)[:, None] * stretched - pull @ stretched)
        return np.append(by_stretch, [(pull * apart).sum(), by_slope, roughness * by_roughness])


@dataclass(frozen=True)
class Surrogate:
    kernel: Kernel
    points: Array  # those that were measured

    @cached_property
    def inverse(self) -> Array:
        return np.linalg.inv(self.kernel(self.points, self.points))

    def blends(self, targets: Array) -> Array:
        """How much of each measured point's outputs goes into each target's."""
        return self.kernel(targets, self.points) @ self.inverse

    def left_out(self) -> tuple[Array, Array]:
        """The blends and variances by which each measured point would be told from the others."""
        diagonal = self.inverse.diagonal()
        return np.eye(len(diagonal)) - self.inverse / diagonal[:, None], 1 / diagonal

    def covariances(self, coefficients: Array, targets: Array) -> Array:
        """[sums, targets]: of the error in each weighted sum with the error at each target."""
        prior = [coefficients @ self.kernel(targets, part) for part in _parts(targets)]
        told = coefficients @ self.blends(targets) @ self.kernel(self.points, targets)
        return np.asarray(np.hstack(prior) - told)

    def most_telling(self, coefficients: Array, targets: Array, count: int) -> list[int]:
        """The targets to measure next. Each takes the most variance from the weighted sums."""
        covariances = self.covariances(coefficients, targets)
        prior, known = self.kernel(self.points, targets), len(self.points)
        factors = np.zeros((known + count, len(targets)))
        factors[:known] = np.linalg.solve(
            np.linalg.cholesky(self.kernel(self.points, self.points)), prior
        )
        variances = self.kernel.variances(targets) - (factors**2).sum(0)
        floor, chosen = np.exp(self.kernel.logs[2]) / 2, list[int]()
        for row in range(known, known + count):
            gains = np.where(variances > floor, (covariances**2).sum(0) / variances.clip(floor), -1)
            gains[chosen] = -2
            chosen.append(best := int(gains.argmax()))
            column = self.kernel(targets[best, None], targets)[0] - factors[:, best] @ factors
            factors[row] = column / np.sqrt(max(variances[best], floor))
            covariances -= np.outer(coefficients @ factors[row], factors[row])
            variances -= factors[row] ** 2
        return chosen


def _parts(points: Array) -> list[Array]:
    return np.array_split(points, 1 + len(points) // 256)


def _squared_distances(first: Array, second: Array) -> Array:
    squares = (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T
    return np.asarray(squares.clip(0))


def _matern(squared: Array) -> Array:
    distance = np.sqrt(squared)
    return np.asarray((1 + distance + squared / 3) * np.exp(-distance))
