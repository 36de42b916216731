"""Two hundred companies on MNIST, against a long run of random orders."""

import resource
import time
from argparse import Namespace
from functools import partial

import numpy as np
import torch

from fedinspect.shapley import estimate
from games.mnist import Federation, Round
from harness import at_most, below, cached

COMPANIES, PHOTOS = 200, 250
TURNS = 30  # each is as many orders as there are companies


@torch.no_grad()
def reference(played: Round, turns: int) -> np.ndarray:
    """[turns, companies]. In a turn, one random order is taken from each of its starting points.

    The first layer is linear in the mix, so each company's is worked out once.
    """
    federation, count, network = played.federation, len(played.weights), played.federation.network
    hidden, last = [], []
    for update in played.updates:
        federation.load(played.base + update)
        hidden.append(network[:2](federation.images))
        last.append(torch.cat([network[3].weight, network[3].bias[:, None]], 1))
    empty, values = federation.accuracy(federation.logits(played.base)), np.zeros((turns, count))
    random = np.random.default_rng(0)
    for turn in values:
        circle = random.permutation(count)
        for order in (np.roll(circle, shift) for shift in range(count)):
            inputs, layer, before = torch.zeros_like(hidden[0]), torch.zeros_like(last[0]), empty
            for size, company in enumerate(order, 1):  # their weights are equal
                inputs.lerp_(hidden[company], 1 / size)
                layer.lerp_(last[company], 1 / size)
                after = federation.accuracy(
                    (inputs.relu() @ layer[:, :-1].T + layer[:, -1]).numpy()
                )
                turn[company] += (after - before) / count
                before = after
    return values


def trial(seed: int, given: Namespace) -> dict:
    companies = 40 if given.quick else COMPANIES
    federation = Federation("label noise", "mlp", seed, companies, PHOTOS)
    [played] = federation.rounds(count=1)

    def measure() -> dict:
        predicting = []

        def predict(mix: np.ndarray) -> np.ndarray:
            began = time.perf_counter()
            outputs = played.predict(mix)
            predicting.append(time.perf_counter() - began)
            return outputs

        began = time.perf_counter()
        found = estimate(played.weights, predict, federation.accuracy)
        return {
            "seconds": time.perf_counter() - began - sum(predicting),
            "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
            "evaluations": found.evaluations,
            "values": found.values.tolist(),
            "errors": found.errors.tolist(),
        }

    result = cached(given.work / f"crowd {seed}.json", measure)
    file = given.work / f"crowd reference {seed}.json"
    return result | cached(file, lambda: {"turns": reference(played, TURNS).tolist()})


def steps(given: Namespace) -> list[partial]:
    return [partial(trial, 1, given)]


def judge(results: list[dict]) -> tuple[list[dict], dict]:
    [result] = results
    values, turns = np.array(result["values"]), np.array(result["turns"])
    truth, noise = turns.mean(0), turns.std(0, ddof=1) / np.sqrt(len(turns))
    targets = [
        at_most("crowd: evaluations a company", result["evaluations"] / len(values), 3),
        below("crowd: the method's own seconds", result["seconds"], 60),
        below("crowd: the process's peak GB", result["gigabytes"], 4),
    ]
    return targets, {
        "distance from the long run": np.linalg.norm(values - truth) / np.linalg.norm(truth),
        "the long run's own standard error": np.linalg.norm(noise) / np.linalg.norm(truth),
        "distance of equal values": np.linalg.norm(truth.mean() - truth) / np.linalg.norm(truth),
        "correlation": np.corrcoef(values, truth)[0, 1],
        "covered": np.mean(abs(values - truth) <= np.hypot(result["errors"], 1.96 * noise)),
    }
