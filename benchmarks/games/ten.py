"""The default detector with ten companies: the default method beside MR and WT, by the clock."""

from argparse import Namespace
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from fedinspect.shapley import truncation
from fedinspect.validation import split
from games.fairness import both_validations, scores_in
from games.playing import Played, play
from games.sites import TEN, deal
from games.tables import THRESHOLDS, error_of, exact_totals, replayed
from harness import at_most, cached
from trainings import task_for

SEED = 1
PHOTOS = 60  # MR runs 2,046 models on each


def trained(given: Namespace) -> Played:
    task = task_for("hardhat", "quick", given).with_training(rounds=2, local_epochs=0.4, seed=SEED)
    photos = both_validations(task)
    parts = split(task, photos.photos)
    scoring = replace(photos, photos=parts.scoring[: 12 if given.quick else PHOTOS])
    validation = scoring, replace(photos, photos=parts.held_out)
    sites = dict(list(TEN.items())[: 6 if given.quick else 10])
    return play(task, sites, deal(task, sites, SEED), validation, given.work / "ten")


def scored(method: str, number: int, given: Namespace) -> dict:
    def measure() -> dict:
        played = trained(given)
        # An occasion of its own, so that it is spared no evaluation by another run.
        occasion = 2 * number + (method == "mr")
        score, seconds = played.scored(played.state.rounds[number - 1], occasion, method=method)
        return {"score": asdict(score), "seconds": seconds}

    return cached(given.work / f"ten {method} {number}.json", measure)


def steps(given: Namespace) -> list[partial]:
    return [partial(scored, m, number, given) for m in ("mr", "interpolation") for number in (1, 2)]


def judge(results: list[dict]) -> tuple[list[dict], dict]:
    scores = scores_in({"scores": [result["score"] for result in results]})
    tables = np.array([[u for _, u in sorted(score.utilities.items())] for score in scores[:2]])
    error = error_of([score.values for score in scores[2:]], tables)
    exact_seconds, seconds = (
        sum(sum(result["seconds"].values()) for result in part)
        for part in (results[:2], results[2:])
    )
    # WT is given MR's time for an evaluation, though it runs one model at a time and shares no
    # layers. It is also given the cheapest threshold that works, which nobody knows beforehand.
    trials = {each: replayed(truncation.wt, tables, threshold=each) for each in THRESHOLDS}
    needed = [trial["evaluations"] for trial in trials.values() if trial["error"] <= 0.05]
    wt_seconds = exact_seconds * min(needed, default=tables.shape[1] - 1) / (tables.shape[1] - 1)
    misses = np.abs(np.sum([score.values for score in scores[2:]], 0) - exact_totals(tables))
    targets = [
        at_most("detector: error", error, 0.05),
        at_most("detector: time, over WT's for an error of 5%", seconds / wt_seconds, 0.1),
    ]
    return targets, {
        "seconds": seconds,
        "of which the method's own": sum(r["seconds"]["method"] for r in results[2:]),
        "MR's seconds": exact_seconds,
        "WT's seconds": wt_seconds,
        "WT": trials,
        "inside their intervals": int(
            (misses <= np.linalg.norm([score.errors for score in scores[2:]], axis=0)).sum()
        ),
    }
