"""The default method: evaluate a few coalitions, and interpolate the outputs of all others.

The real utility is applied to those outputs, and the values are those of the game that results.
The error has two parts. Interpolation errs by the surrogate's own account, scaled by how well it
tells the utility of each measured coalition from the others. Where the coalitions are too many to
go through, independent samples of them show the rest.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from fedinspect.shapley.game import Z_95, Array, Estimate, Game, Utility, best_of, mixes_of
from fedinspect.shapley.plans import Plan, sampled_plan, whole_plan
from fedinspect.shapley.surrogate import Kernel, Surrogate
from fedinspect.shapley.truncation import exact

MAX_COMPANIES = 500
MAX_ENUMERATED = 12  # companies
MAX_EVALUATIONS = 2000  # fitting the surrogate takes their cube
SAMPLES = 16
GROWTH = 1.5
CHUNK_NUMBERS = 1 << 22


def estimate(
    weights: ArrayLike,
    predict: Callable[[Array], ArrayLike],
    utility: Utility,
    budget: int | None = None,
    *,
    seed: int = 0,
    tolerance: float | None = None,
) -> Estimate:
    """Each company's Shapley value in one round of federated learning, for any model.

    `weights` holds each company's weight in the mean. `predict(mix)` gives the validation outputs
    of `previous model + sum(mix[i] * update[i])`. They should vary smoothly, as logits do.
    `utility(outputs)` takes such arrays stacked on a leading axis, and gives a number for each. To
    learn what the finite validation set leaves uncertain, give a row instead: that number, and
    then the same under each of some fixed resamples of the set.

    `budget` caps the calls of `predict`, apart from the one with all zeros. With a `tolerance`,
    evaluation stops once every share is known to within that much. Without one, the values are
    exact if the budget covers every coalition.
    """
    parts = np.asarray(weights, float)
    if parts.ndim != 1 or not len(parts) or not (np.isfinite(parts) & (parts > 0)).all():
        raise ValueError("weights must hold a positive number for each company")
    if tolerance is not None and not tolerance > 0:
        raise ValueError("tolerance must be above 0")

    shapes = set()

    def outputs_of(mix: Array) -> Array:
        given = predict(mix)
        with suppress(TypeError, ValueError):
            outputs = np.array(given)  # a copy, since a caller may fill one buffer again and again
            shapes.add(outputs.shape)
            if len(shapes) == 1 and outputs.size and np.isfinite(outputs).all():
                return outputs
        raise ValueError("predict must give one array of finite numbers, always of the same shape")

    def enough(found: Estimate) -> bool:
        return bool(share_errors(found).max() <= tolerance)

    game = Game(len(parts), lambda wanted: map(outputs_of, mixes_of(wanted, parts)), utility)
    return interpolate(
        game, parts, None if budget is None else int(budget), seed, enough if tolerance else None
    )


def usual_budget(count: int) -> int:
    return max(35, 3 * count)


def least_budget(count: int) -> int:
    """Each company alone, all together, and enough others to tell the error by."""
    return min(2**count - 1, count + 5)


def share_errors(found: Estimate) -> Array:
    """The positive values add up to the known gain plus the others, so only those blur the sum."""
    assert found.errors is not None
    if not (total := found.values.clip(0).sum()):
        return np.where(found.values + found.errors > 0, 1.0, 0.0)
    blur = np.linalg.norm(found.errors[found.values < found.errors])
    return np.asarray((found.errors + blur * found.values.clip(0) / total) / total)


def interpolate(
    game: Game,
    weights: Array,
    budget: int | None = None,
    seed: int = 0,
    enough: Callable[[Estimate], bool] | None = None,
) -> Estimate:
    """Spends the whole budget, unless an estimate on the way is `enough`."""
    count, usual = game.count, usual_budget(game.count)
    if budget is None:
        budget = MAX_EVALUATIONS if enough else usual
    if count > MAX_COMPANIES:
        raise ValueError(f"the limit is {MAX_COMPANIES} companies")
    if budget < least_budget(count):
        raise ValueError(f"{count} companies need a budget of at least {least_budget(count)}")
    if game.everyone <= (min(usual, budget) if enough else budget):
        return exact(game)
    # One evaluation is kept for the coalition that looks best.
    cap = min(budget, MAX_EVALUATIONS)
    most = cap - 1 if cap < game.everyone else game.everyone
    spent = min(usual - 1, most) if enough else most
    study = Study(game, weights, seed)
    study.extend((count + 1 + spent) // 2)
    while spent < game.everyone:
        study.extend(spent)
        found, hopeful = study.conclude()
        if not enough or enough(found) or spent == most:
            game(hopeful)
            return replace(found, utilities=game.utilities)
        spent = min(int(GROWTH * spent), most)
    return exact(game)


class Study:
    """The coalitions measured so far, and the surrogate that is fitted to them."""

    def __init__(self, game: Game, weights: Array, seed: int) -> None:
        self.game, self.weights, self.random = game, weights, np.random.default_rng(seed)
        self.measured = [1 << company for company in range(game.count)]
        _, whole, *singles = game.measure([0, game.everyone, *self.measured])
        self.shape, self.origin = whole.shape, _flat([whole])[0]
        self.outputs = _flat(singles) - self.origin
        self.surrogate = Surrogate(
            Kernel.from_singles(self._products()), self._points(self.measured)
        )

    def extend(self, total: int) -> None:
        """Measure the most telling coalitions, up to this many, and fit the surrogate anew."""
        targets, coefficients = self._unknown(next(self._plans()))
        wanted = min(total - 1 - len(self.measured), len(targets))
        chosen = self.surrogate.most_telling(coefficients, self._points(targets), wanted)
        fresh = [targets[index] for index in chosen]
        if fresh:
            self.outputs = np.vstack([self.outputs, _flat(self.game.measure(fresh)) - self.origin])
            self.measured += fresh
            points = self._points(self.measured)
            self.surrogate = Surrogate(
                self.surrogate.kernel.fitted(points, self._products()), points
            )

    def conclude(self) -> tuple[Estimate, int]:
        """The estimate, and the coalition that looks best."""
        game, samples, hopes = self.game, [], self.game.utilities
        for plan in self._plans():
            targets, _ = self._unknown(plan)
            told = self._utilities(self.surrogate.blends(self._points(targets)))
            rows = game.known | dict(zip(targets, told, strict=True))
            samples.append(plan.coefficients @ [rows[c] for c in plan.coalitions])
            hopes |= dict(zip(targets, told[:, 0].tolist(), strict=True))
        variances = self._interpolation_variances()
        if len(samples) > 1:
            variances += np.var(samples, 0, ddof=1)[:, 0] / len(samples)
        return game.result(np.mean(samples, 0), Z_95 * np.sqrt(variances)), best_of(hopes)

    def _interpolation_variances(self) -> Array:
        # The singles are left aside: they are corners, and no target lies beyond them.
        inner = slice(self.game.count, None)
        blends, variances = (part[inner] for part in self.surrogate.left_out())
        misses = self._utilities(blends)[:, 0] - [self.game(c)[0] for c in self.measured[inner]]
        targets, coefficients = self._unknown(next(self._plans()))
        spread = self.surrogate.covariances(coefficients, self._points(targets)) * coefficients
        return np.asarray(spread.sum(1).clip(0) * (misses**2).sum() / variances.sum())

    def _plans(self) -> Iterator[Plan]:
        """Fresh samples each time: one that chose what to measure would flatter the result."""
        count = self.game.count
        if count <= MAX_ENUMERATED:
            yield whole_plan(count)
        else:
            yield from (sampled_plan(count, self.random) for _ in range(SAMPLES))

    def _unknown(self, plan: Plan) -> tuple[list[int], Array]:
        places = [i for i, c in enumerate(plan.coalitions) if c not in self.game.known]
        return [plan.coalitions[place] for place in places], plan.coefficients[:, places]

    def _utilities(self, blends: Array) -> Array:
        rows = [np.zeros((0, len(self.game(0))))]
        step = max(1, CHUNK_NUMBERS // self.origin.size)
        for start in range(0, len(blends), step):
            outputs = blends[start : start + step].astype(self.outputs.dtype) @ self.outputs
            outputs += self.origin
            rows.append(self.game.worth(outputs.reshape(-1, *self.shape)))
        return np.vstack(rows)

    def _points(self, coalitions: list[int]) -> Array:
        return np.asarray(mixes_of(coalitions, self.weights) - self.weights / self.weights.sum())

    def _products(self) -> Array:
        parts = np.array_split(self.outputs, 1 + self.outputs.size // CHUNK_NUMBERS, 1)
        return np.asarray(sum(wide @ wide.T for wide in (part.astype(float) for part in parts)))


def _flat(outputs: Iterable[Array]) -> Array:
    rows = np.stack([each.ravel() for each in outputs])
    return rows.astype(np.result_type(rows, np.float32), copy=False)
