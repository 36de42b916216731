"""Who is paid what on the hard-hat photos, among honest companies and cheats."""

import shutil
from argparse import Namespace
from dataclasses import asdict, replace

import numpy as np

from fedinspect.photos.collection import read_collection
from fedinspect.photos.records import Collection
from fedinspect.scoring import RoundScore
from fedinspect.shapley import shares_of
from fedinspect.task import Task
from fedinspect.vesting import vest
from fedinspect_gateway.status import notes_on
from games.playing import play
from games.sites import CHEATS, SEVEN, Site, deal
from harness import above, at_most, below, cached, data_folder
from trainings import COMPANIES, pooled, task_for

LONG_ROUNDS = 20


def task_of(kind: str, seed: int, given: Namespace) -> Task:
    """The quick preset at 320 pixels. Runs of cheats or of many rounds train less in each."""
    task = task_for("hardhat", "quick", given).changed("model", input_size=320)
    rounds = LONG_ROUNDS if kind == "long" else None
    epochs = {"seven": None, "cheats": 0.4, "long": 0.25}[kind]
    if given.quick:
        return task.with_training(seed=seed, rounds=3, local_epochs=0.1)
    return task.with_training(seed=seed, rounds=rounds, patience=rounds, local_epochs=epochs)


def both_validations(task: Task) -> Collection:
    both = pooled(task, data_folder() / "hardhat", ("v1", "v2"))
    return replace(both, photos=tuple({photo.digest: photo for photo in both.photos}.values()))


def run(kind: str, seed: int, given: Namespace) -> dict:
    task, folder = task_of(kind, seed, given), given.work / f"{kind} {seed}"

    def measure() -> dict:
        standard = read_collection(data_folder() / "hardhat/v1", task)
        if kind == "long":
            sites = dict.fromkeys(COMPANIES, Site(photos=1000))
            photos = {c: read_collection(data_folder() / "hardhat" / c, task) for c in COMPANIES}
            validation = standard
        else:
            sites = {"seven": SEVEN, "cheats": CHEATS}[kind]
            photos, validation = deal(task, sites, seed), both_validations(task)
        played = play(task, sites, photos, (validation, None), folder)
        views = {"scores": played}
        if kind == "seven":  # the paper holds that the validation set decides the order
            views = {"scores": played.judged_on(standard), "wider": played}
        rounds = played.state.ancestry
        found = {key: [asdict(view.scored(r)[0]) for r in rounds] for key, view in views.items()}
        notes = [note for each in played.state.rounds for note in notes_on(each)]
        return found | {"companies": list(sites), "notes": notes}

    result = cached(given.work / f"{kind} {seed}.json", measure)
    shutil.rmtree(folder, ignore_errors=True)
    return result


def scores_in(result: dict) -> list[RoundScore]:
    return [
        RoundScore(**each | {"utilities": {int(c): u for c, u in each["utilities"].items()}})
        for each in result["scores"]
    ]


def shares_paid(scores: list[RoundScore]) -> dict[str, float]:
    return shares_of({name: vested.value for name, vested in vest(scores).items()})


def plain_shares(scores: list[RoundScore]) -> dict[str, float]:
    """By the paper's plain sum over the rounds."""
    totals: dict[str, float] = {}
    for score in scores:
        for name, value in zip(score.companies, score.values, strict=True):
            totals[name] = totals.get(name, 0) + value
    return shares_of(totals)


def judge(sevens: list[dict], cheats: list[dict]) -> tuple[list[dict], dict]:
    details = {}
    wider = [result | {"scores": result["wider"]} for result in sevens]
    for kind, results in (("seven", sevens), ("seven on v1 and v2", wider), ("cheats", cheats)):
        for rule, shares in (("", shares_paid), (" by the plain sum", plain_shares)):
            paid = [shares(scores_in(result)) for result in results]
            names = results[0]["companies"]
            details[kind + rule] = {name: [each.get(name, 0) for each in paid] for name in names}
        details[f"{kind}: notes"] = [result["notes"] for result in results]
    seven, cheat = ({n: np.mean(s) for n, s in details[k].items()} for k in ("seven", "cheats"))
    twins, twin = (seven["twin-a"], seven["twin-b"]), (cheat["twin-a"] + cheat["twin-b"]) / 2
    honest = [min(details["seven"][name]) for name in ("5%", "twin-a", "twin-b", "50%")]
    targets = [
        above("share at 20% hazards less that at 5%", np.mean(twins) - seven["5%"], 0),
        above("share at 50% hazards less that at 20%", seven["50%"] - np.mean(twins), 0),
        at_most("gap between twins, over the smaller", np.ptp(twins) / min(twins), 0.15),
        above("least share of an honest company, in any seed", min(honest), 0),
        below("mislabeller over the lesser twin", seven["mislabeller"] / min(twins), 1),
        at_most("faker's share", seven["faker"], 0),
        at_most("zero-sender's share", seven["zero-sender"], 0),
        below("last step plus noise, over a twin", cheat["echo"] / twin, 0.1),
        below("quitter over a twin", cheat["quitter"] / twin, 0.5),
        at_most("tenfold update over a twin", cheat["scaler"] / twin, 1),
        above("latecomer's share", cheat["latecomer"], 0),
    ]
    return targets, details


def judge_three(name: str, scores: list[RoundScore]) -> tuple[list[dict], dict]:
    """c1, c2 and c3, as if the release were each round in turn."""
    ends = [scores[: number + 1] for number in range(len(scores))]
    paid, plain = (
        np.array([[shares(end).get(c, 0) for c in COMPANIES] for end in ends])
        for shares in (shares_paid, plain_shares)
    )
    targets = [
        above(f"{name}: c1's least share after any round", paid[:, 0].min(), 0),
        above(f"{name}: least rise from c1 to c2 to c3, after any round", np.diff(paid).min(), 0),
    ]
    return targets, {"shares": paid.tolist(), "by the plain sum": plain.tolist()}
