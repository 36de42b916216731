"""The WT-Shapley paper's experiments, done again, and MR against retraining."""

from argparse import Namespace
from dataclasses import replace
from functools import partial

import numpy as np

from fedinspect.contract import Contract
from fedinspect.evaluation import Examiner
from fedinspect.models.runtime import Detections
from fedinspect.photos.collection import read_collection
from fedinspect.scoring import RoundScore
from fedinspect.shapley import exact_values, shares_of, truncation
from fedinspect.shapley.game import Game, members_of
from fedinspect.utilities import UTILITIES
from fedinspect.validation import ValidationSet, pack
from fedinspect_gateway import journal
from fedinspect_gateway.home import open_home
from fedinspect_gateway.jobs import Bench
from fedinspect_gateway.state import State
from fedinspect_proto.envelopes import payload_of
from games.estimators import SEEDS
from games.fairness import both_validations
from games.mnist import SCENARIOS, Federation
from games.tables import THRESHOLDS, exact_totals, replayed, tables_of
from harness import cached, data_folder

METHODS = {"GTG": truncation.gtg, "WT": truncation.wt}
SAMPLINGS = 3
# Table 2 compares the two at about this many sub-models.
COMPARED_AT = {"iid": 230, "label skew": 160}


def curves(runs: list[np.ndarray]) -> dict:
    """For each method and threshold: the mean error, and sub-models a round."""
    found = {}
    for name, method in METHODS.items():
        trials = [
            [
                replayed(method, tables, 100 * sampling, threshold=threshold)
                for tables in runs
                for sampling in range(SAMPLINGS)
            ]
            for threshold in THRESHOLDS
        ]
        found[name] = {
            key: [np.mean([trial[key] for trial in row]) for row in trials]
            for key in ("error", "evaluations")
        }
    return found


def on_mnist(scenario: str, given: Namespace) -> dict:
    seeds = SEEDS[:1] if given.quick else SEEDS
    return cached(
        given.work / f"curves {scenario}.json",
        lambda: curves([tables_of(scenario, "mlp", seed, given) for seed in seeds]),
    )


def table_2(scenario: str, found: dict) -> dict:
    """The common error is a quarter above the better that both can reach."""
    common = 1.25 * max(min(curve["error"]) for curve in found.values())
    rows = {}
    for name, curve in found.items():
        points = sorted(zip(curve["evaluations"], curve["error"], strict=True))
        rows[name] = {
            "at a like cost": min(points, key=lambda p: abs(p[0] - COMPARED_AT[scenario])),
            "at a like error": next(point for point in points if point[1] <= common),
        }
    return rows


def default_run(given: Namespace) -> tuple[Bench, State]:
    """What `detector.simulated` left of c1, c2 and c3 under the default settings."""
    with open_home(given.work / "hardhat-standard/gateway") as home:
        [(envelope, state)] = journal.load(home.database)
        contract = Contract.model_validate_json(payload_of(envelope))
        return Bench(home.blobs_of(contract.task.name), contract, state.start.template), state


def default_scores(given: Namespace) -> list[RoundScore]:
    return [each.score for each in default_run(given)[1].ancestry]


def on_hard_hats(given: Namespace) -> dict:
    """The default run's tables, by the paper's utility and the default, on all of v1 and of v2."""

    def measure() -> dict:
        (bench, state), file = default_run(given), given.work / "both.zip"
        task = bench.contract.task
        both = both_validations(task)
        with file.open("wb") as packed:
            pack(task, both, None, packed)
        examiner = replace(bench.examiner(), validation=ValidationSet.open(file))
        models = [bench.blobs.tensors(state.start.model.weights)]
        found = [examiner.detect(models, both.photos)]
        for each in state.ancestry:
            models = [bench.combine(each, members_of(c, each.updates)) for c in range(1, 8)]
            found.append(found[-1][-1:] + examiner.detect(models, both.photos))
        return {
            f"{name} {folder}": _tables(examiner, name, folder, both.photos, found[1:])
            for name in ("f1", "ranking")
            for folder in ("v1", "v2")
        }

    tables = cached(given.work / "hard-hat tables.json", measure)
    values = {
        key: {"MR": exact_totals(np.array(each)).tolist()}
        | {name: replayed(method, np.array(each))["values"] for name, method in METHODS.items()}
        for key, each in tables.items()
    }
    return {"values": values, "curves": curves([np.array(tables["f1 v1"])])}


def _tables(examiner: Examiner, name: str, folder: str, photos: tuple, rounds: list) -> list:
    own = read_collection(data_folder() / "hardhat" / folder, examiner.task).photos
    rows = [[photo.digest for photo in photos].index(photo.digest) for photo in own]
    utility = UTILITIES[name](examiner.task, own)

    def grade(found: Detections) -> float:
        part = Detections(found.boxes[rows], found.scores[rows], found.labels[rows])
        return float(utility(utility.evidence(part)[None])[0, 0])

    return [list(map(grade, each)) for each in rounds]


def against_retraining(scenario: str, given: Namespace) -> dict:
    """Five companies. The distance between shares, over the length of those of retraining."""

    def measure() -> dict:
        federation = Federation(scenario, "mlp", SEEDS[0], companies=5)
        table = [federation.retrained(members_of(c, range(5))) for c in range(32)]
        values = {
            "retraining": exact_values(table),
            "TMC": truncation.tmc(Game.of_utilities(5, table.__getitem__)).values,
            "MR": exact_totals(tables_of(scenario, "mlp", SEEDS[0], given, companies=5)),
        }
        shares = {k: [*shares_of(dict(enumerate(each))).values()] for k, each in values.items()}
        truth = np.array(shares["retraining"])
        distances = {
            k: np.linalg.norm(shares[k] - truth) / np.linalg.norm(truth) for k in ("MR", "TMC")
        }
        return {"shares": shares, "distances": distances}

    return cached(given.work / f"retraining {scenario}.json", measure)


def steps(given: Namespace) -> list[partial]:
    return [
        partial(on_hard_hats, given),
        *(partial(on_mnist, scenario, given) for scenario in COMPARED_AT),
        *(partial(against_retraining, scenario, given) for scenario in SCENARIOS),
    ]


def gather(results: list[dict]) -> dict:
    hard_hats, mnist = results[0], dict(zip(COMPARED_AT, results[1:], strict=False))
    return {
        "table 2": {scenario: table_2(scenario, found) for scenario, found in mnist.items()},
        "curves": mnist | {"hard hats": hard_hats["curves"]},
        "values": hard_hats["values"],
        "retraining": dict(zip(SCENARIOS, results[-len(SCENARIOS) :], strict=True)),
    }
