"""The default method against exact values on MNIST, beside WT, GTG and shapiq."""

import time
from argparse import Namespace
from functools import partial
from itertools import product

import numpy as np

from fedinspect.shapley import estimate, exact_values, truncation
from games.mnist import NETWORKS, SCENARIOS, Federation
from games.tables import error_of, exact_totals, replayed, shapiq_errors, tables_of
from harness import at_least, at_most, cached

# Seeds from 100 up were used for tuning. shapiq takes a quarter of an hour for each seed.
SEEDS, PEER_SEEDS = (1, 2), (1,)
BUDGETS = (35, 50)


def trial(scenario: str, network: str, seed: int, given: Namespace) -> dict:
    name = f"{scenario} {network} {seed}"

    def measure() -> dict:
        tables, federation = (
            tables_of(scenario, network, seed, given),
            Federation(scenario, network, seed),
        )
        rounds, exact = federation.rounds(), np.array([exact_values(table) for table in tables])
        results = {"wt": replayed(truncation.wt, tables), "gtg": replayed(truncation.gtg, tables)}
        for budget in BUDGETS:
            began = time.process_time()
            found = [estimate(r.weights, r.predict, federation.accuracy, budget) for r in rounds]
            values, errors = np.array([[each.values, each.errors] for each in found]).swapaxes(0, 1)
            misses = abs(values.sum(0) - exact_totals(tables))
            results[str(budget)] = {
                "error": error_of(values, tables),
                "seconds a round": (time.process_time() - began) / len(rounds),
                "rounds covered": np.mean(abs(values - exact) <= errors),
                "totals covered": np.mean(misses <= np.linalg.norm(errors, axis=0)),
                "best found": [max(each.utilities.values()) for each in found],
                "shapiq": shapiq_errors(name, tables, budget, given) if seed in PEER_SEEDS else {},
            }
        return results | {
            "case": f"{scenario}, {network}",
            "best": tables.max(1).tolist(),
            "everyone": tables[:, -1].tolist(),
        }

    return cached(given.work / f"estimators {name}.json", measure)


def steps(given: Namespace) -> list[partial]:
    cases = [("label skew", "mlp", 1)] if given.quick else product(SCENARIOS, NETWORKS, SEEDS)
    return [partial(trial, *case, given) for case in cases]


def judge(results: list[dict]) -> tuple[list[dict], dict]:
    """A case is a scenario and a network. Each target is judged on its worst case."""
    cases = {}
    for case in dict.fromkeys(result["case"] for result in results):
        own = [result for result in results if result["case"] == case]
        cases[case] = {
            key: np.mean([r[key]["error"] for r in own]) for key in ("35", "50", "wt", "gtg")
        }
        for method in ("wt", "gtg"):
            cases[case][f"{method} evaluations"] = np.mean([r[method]["evaluations"] for r in own])
        for budget in map(str, BUDGETS):
            [beside] = [r[budget] for r in own if r[budget]["shapiq"]]
            error, peer = min((error, peer) for peer, error in beside["shapiq"].items())
            cases[case][f"shapiq {budget}"] = {
                "peer": peer,
                "error": error,
                "ratio": beside["error"] / error,
            }
    targets = [
        at_most(
            "MNIST: error with 35, over WT's", max(c["35"] / c["wt"] for c in cases.values()), 1
        ),
        at_most("MNIST: error with 50", max(case["50"] for case in cases.values()), 0.01),
    ]
    for budget in map(str, BUDGETS):
        ratio = max(case[f"shapiq {budget}"]["ratio"] for case in cases.values())
        targets.append(at_most(f"MNIST: error with {budget}, over shapiq's best", ratio, 0.5))
        for kind in ("rounds", "totals"):
            covered = np.mean([result[budget][f"{kind} covered"] for result in results])
            targets.append(at_least(f"MNIST: {kind} covered with {budget}, floor", covered, 0.9))
            targets.append(at_most(f"MNIST: {kind} covered with {budget}, ceiling", covered, 0.99))
    everyone, best, found = (
        np.mean([pick(result) for result in results])
        for pick in (lambda r: r["everyone"], lambda r: r["best"], lambda r: r["35"]["best found"])
    )
    seconds = np.mean([result["35"]["seconds a round"] for result in results])
    accuracy = {"everyone": everyone, "best found with 35": found, "best of all": best}
    return targets, {"cases": cases, "seconds a round": seconds, "accuracy": accuracy}
