"""The methods, on games whose values are known and on a small network."""

import itertools
import subprocess
import sys
from math import comb

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedinspect.shapley import estimate, exact_values, shares_of, truncation
from fedinspect.shapley.game import Game, mixes_of
from fedinspect.shapley.interpolation import share_errors
from fedinspect.shapley.plans import sampled_plan
from fedinspect.shapley.surrogate import Kernel


def tables(count):
    return st.lists(st.floats(-1, 1), min_size=2**count, max_size=2**count).map(np.array)


games = st.integers(1, 5).flatmap(tables)
SAMPLERS = [truncation.tmc, truncation.gtg, truncation.wt]
METHODS = [truncation.exact, truncation.tmr, *SAMPLERS]


def game_of(table):
    return Game.of_utilities(len(table).bit_length() - 1, table.__getitem__)


class Network:
    """A round of a small classifier, whose companies' updates point its way more or less."""

    def __init__(self, companies, seed=0, photos=600):
        random = np.random.default_rng(seed)
        self.inputs, self.calls = random.normal(size=(photos, 12)), []
        teacher, self.base = random.normal(size=(2, 16, 16)) * [[[1]], [[0.3]]]
        self.labels = self.outputs(teacher).argmax(-1)
        skill = random.uniform(0.1, 1, (companies, 1, 1))
        self.updates = skill * (teacher - self.base) + random.normal(0, 0.4, (companies, 16, 16))
        self.weights = random.integers(100, 300, companies)

    def outputs(self, model):
        return np.tanh(self.inputs @ model[:12] / 3) @ model[12:].T

    def predict(self, mix):
        self.calls.append(mix)
        return self.outputs(self.base + np.tensordot(mix, self.updates, 1))

    def accuracy(self, outputs):
        return (outputs.argmax(-1) == self.labels).mean(-1)

    def worth(self, coalitions):
        return np.array(
            [self.accuracy(self.predict(m)) for m in mixes_of(coalitions, self.weights)]
        )

    def exact(self):
        return np.array(exact_values(self.worth(range(2 ** len(self.weights)))))

    def estimate(self, *budget, **options):
        self.calls.clear()
        return estimate(self.weights, self.predict, self.accuracy, *budget, **options)


@given(games)
def test_values_are_the_mean_gain_over_all_orders(worth):
    count = len(worth).bit_length() - 1
    orders = list(itertools.permutations(range(count)))
    gains = np.zeros(count)
    for order in orders:
        coalition = 0
        for company in order:
            gains[company] += worth[coalition | 1 << company] - worth[coalition]
            coalition |= 1 << company
    assert exact_values(worth) == pytest.approx(gains / len(orders), abs=1e-9)


@given(games)
def test_efficiency(worth):
    assert sum(exact_values(worth)) == pytest.approx(worth[-1] - worth[0], abs=1e-9)


@given(tables(4))
def test_symmetry(worth):
    swapped = [c & 12 | (c & 1) << 1 | (c & 2) >> 1 for c in range(16)]
    values = exact_values(worth + worth[swapped])
    assert values[0] == pytest.approx(values[1], abs=1e-9)


@given(games, st.floats(-1, 1))
def test_a_dummy_gets_what_it_adds(worth, own):
    values = exact_values([*worth, *(worth + own)])
    assert values == pytest.approx([*exact_values(worth), own], abs=1e-9)


@given(tables(4), tables(4))
def test_additivity(first, second):
    parts = np.add(exact_values(first), exact_values(second))
    assert exact_values(first + second) == pytest.approx(parts, abs=1e-9)


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=20)
@given(tables(3))
def test_every_method_keeps_the_gain_and_gives_a_null_company_nothing(method, worth):
    worth = np.append(worth.round(1)[:-1], 2)  # only everyone is within a threshold of everyone
    values = method(game_of(np.tile(worth, 2))).values
    assert values[3] == pytest.approx(0, abs=1e-9)
    assert values.sum() == pytest.approx(2 - worth[0])


KNOWN = {
    # Company 0 has the only left glove, and a pair is worth 1.
    "gloves": ([float(c & 1 and c & 6 > 0) for c in range(8)], [2 / 3, 1 / 6, 1 / 6]),
    # A runway costs what its largest user needs, and each stretch is split among its users.
    "airport": ([c.bit_length() / 4 for c in range(16)], np.cumsum([1 / 4, 1 / 3, 1 / 2, 1]) / 4),
    "additive": (
        [(c & 1) * 0.1 + (c & 2) * 0.1 + (c & 4) * 0.1 for c in range(8)],
        [0.1, 0.2, 0.4],
    ),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", KNOWN)
def test_games_with_known_answers(method, name):
    table, known = KNOWN[name]
    if method in SAMPLERS:
        values = np.mean([method(game_of(table), seed=seed).values for seed in range(40)], 0)
        assert values == pytest.approx(known, abs=0.025)
    else:
        assert method(game_of(table)).values == pytest.approx(known)


@pytest.mark.parametrize("method", [truncation.tmr, truncation.gtg, truncation.wt])
def test_a_round_of_little_gain_is_skipped(method):
    found = method(game_of([0.5, 0.1, 0.9, 0.5005]))
    assert not found.values.any() and found.evaluations == 1


def test_wt_truncates_by_lines_14_and_15():
    table = [0.1 + 0.8 * (1 - 0.5 ** c.bit_count()) / (1 - 0.5**6) for c in range(64)]
    chance = [1 / (6 * comb(5, size)) for size in range(6)]

    def sizes(method, threshold):
        return {c.bit_count() for c in method(game_of(table), threshold).utilities}

    assert sizes(truncation.wt, 1e-9) == {0, 1, 2, 3, 4, 5, 6}
    assert sizes(truncation.wt, 1.01 * chance[0]) == {0, 6}
    # Half the gain is still to come after the first company, and a quarter after the second.
    assert sizes(truncation.wt, 0.55 * chance[1]) == {0, 1, 6}
    assert sizes(truncation.wt, 0.45 * chance[1]) == {0, 1, 2, 6}
    assert sizes(truncation.gtg, 0.8 * 0.3) == {0, 1, 2, 6}


def test_guided_orders_give_each_company_the_lead_equally_often():
    first_takes_all = [0.0] + [1.0] * 127
    for method in (truncation.gtg, truncation.wt):
        assert method(game_of(first_takes_all)).values == pytest.approx(np.full(7, 1 / 7))


def test_a_sampled_plan_is_unbiased():
    random = np.random.default_rng(0)
    table = random.normal(size=2**9) + [c.bit_count() * (c & 1) for c in range(2**9)]
    plans = [sampled_plan(9, random) for _ in range(100)]
    samples = np.array([plan.coefficients @ table[plan.coalitions] for plan in plans])
    assert samples.sum(1) == pytest.approx(table[-1] - table[0])
    assert (abs(samples.mean(0) - exact_values(table)) < 4 * samples.std(0) / 10).all()


def test_the_kernels_gradient_is_that_of_its_likelihood():
    random = np.random.default_rng(0)
    points, outputs = random.normal(0, 0.3, (8, 4)), random.normal(size=(8, 50))
    likeness, products = random.normal(size=(4, 4)), outputs @ outputs.T

    def loss(numbers):
        matrix = Kernel(likeness, numbers[:16].reshape(4, 4), numbers[16:])(points, points)
        return 8 * np.log(np.linalg.solve(matrix, products).trace()) + np.linalg.slogdet(matrix)[1]

    at = np.append(random.normal(size=16), [0.5, -2, -3])
    slopes = [(loss(at + step) - loss(at - step)) / 2e-5 for step in np.eye(19) * 1e-5]
    kernel = Kernel(likeness, at[:16].reshape(4, 4), at[16:])
    assert kernel.gradient(points, products) == pytest.approx(slopes, abs=1e-5)


@pytest.mark.parametrize("companies", [1, 2, 5])
def test_the_estimate_is_exact_where_the_budget_allows(companies):
    network = Network(companies)
    found = network.estimate()
    assert found.values == pytest.approx(network.exact())
    assert not found.errors.any() and found.evaluations == 2**companies - 1


def test_the_estimate_is_close_within_its_budget_and_its_intervals_hold():
    inside = []
    for seed in range(8):
        network = Network(9, seed)
        found = network.estimate(35, seed=seed)
        assert found.evaluations == len(network.calls) - 1 <= 35
        assert len(np.unique(network.calls, axis=0)) == len(network.calls)
        exact, ends = network.exact(), network.worth([0, 511])
        assert found.values.sum() == pytest.approx(ends[1] - ends[0])
        assert np.linalg.norm(found.values - exact) < 0.04 * np.linalg.norm(exact)
        assert np.linalg.norm(found.errors) < 0.1 * np.linalg.norm(exact)
        inside += list(abs(found.values - exact) <= found.errors)
    assert np.mean(inside) > 0.85


def test_a_tolerance_spends_only_what_it_needs():
    network = Network(9)
    loose, tight = network.estimate(tolerance=0.05), network.estimate(tolerance=0.002)
    assert loose.evaluations <= 35 < tight.evaluations < 511
    assert share_errors(tight).max() <= 0.002
    shares = [list(shares_of(dict(enumerate(v))).values()) for v in (tight.values, network.exact())]
    assert shares[0] == pytest.approx(shares[1], abs=0.002)
    assert network.estimate(60, tolerance=1e-9).evaluations in (59, 60)
    small = Network(6)
    assert small.estimate(tolerance=1e-9).values == pytest.approx(small.exact())


def test_forty_companies_are_scored_without_going_through_their_coalitions():
    network, random = Network(40, photos=300), np.random.default_rng(1)
    found = network.estimate()
    assert found.evaluations <= 120
    plans = [sampled_plan(40, random) for _ in range(24)]
    truth = np.mean([plan.coefficients @ network.worth(plan.coalitions) for plan in plans], 0)
    assert np.linalg.norm(found.values - truth) < 0.1 * np.linalg.norm(truth)
    assert np.mean(abs(found.values - truth) <= found.errors) > 0.8


def test_the_best_coalition_leaves_out_a_harmful_company():
    network = Network(8)
    network.updates[3] = np.random.default_rng(1).normal(0, 3, (16, 16))
    found = network.estimate()
    table = network.worth(range(256))
    assert 3 not in found.best and found.values[3] < 0
    assert table[sum(1 << company for company in found.best)] > table.max() - 0.015


def test_further_columns_give_the_luck_of_the_validation_set():
    def luck(photos):
        network = Network(7, photos=photos)
        draws = np.random.default_rng(0).multinomial(photos, [1 / photos] * photos, 40)
        weights = np.vstack([np.ones(photos), draws]).T / photos
        found = estimate(
            network.weights, network.predict, lambda o: (o.argmax(-1) == network.labels) @ weights
        )
        assert network.estimate().validation_errors is None
        return found.validation_errors.mean()

    assert luck(200) / luck(3200) == pytest.approx(4, rel=0.4)


def test_models_that_are_all_alike_share_the_gain_equally():
    found = estimate([1] * 8, lambda mix: np.full(3, float(mix.any())), lambda o: o.mean(1))
    assert found.values == pytest.approx(np.full(8, 1 / 8)) and found.errors == pytest.approx(0)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"weights": []}, "positive number"),
        ({"weights": [1, 0, 2]}, "positive number"),
        ({"weights": [1] * 501}, "500 companies"),
        ({"budget": 9}, "at least 13"),
        ({"tolerance": 0}, "above 0"),
        ({"predict": lambda mix: np.append(mix, np.inf)}, "finite numbers"),
        ({"predict": lambda mix: mix * np.nan, "weights": [1, 1]}, "finite numbers"),
        ({"predict": np.flatnonzero}, "same shape"),
        ({"predict": lambda mix: {"logits": mix}}, "one array"),
        ({"predict": lambda mix: (mix, mix[:2])}, "one array"),
        ({"utility": lambda outputs: outputs[:, 0] * np.nan}, "one finite number"),
        ({"utility": lambda outputs: outputs.sum()}, "one finite number"),
    ],
)
def test_mistakes_are_named(changes, words):
    sound = {"weights": [1] * 8, "predict": np.sin, "utility": lambda outputs: outputs[:, 0]}
    with pytest.raises(ValueError, match=words):
        estimate(**sound | changes)


def test_it_needs_numpy_alone():
    script = (
        "import sys; before = set(sys.modules); import fedinspect.shapley;"
        "print(*sorted({m.split('.')[0] for m in set(sys.modules) - before}"
        " - sys.stdlib_module_names))"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert [name for name in loaded.split() if "cython" not in name] == ["fedinspect", "numpy"]


def test_shares_ignore_negative_values():
    assert shares_of({"a": 0.75, "b": -0.5, "c": 0.25}) == {"a": 0.75, "b": 0, "c": 0.25}
    assert shares_of({"a": 0.0, "b": -0.5}) == {"a": 0, "b": 0}
