"""The detector's targets, measured from exported ONNX files on the test folders.

The comparison with YOLOv4-tiny needs `pip install ./benchmarks/yolov4_tiny`.
"""

import time
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import torch

import training_speed
from fedinspect.models.start import first_model
from fedinspect.models.training import train_round
from fedinspect.photos.collection import read_collection
from fedinspect.processes import keep_memory
from fedinspect.task import Task
from fedinspect_operator.simulation import simulate
from fedinspect_operator.terminal import print_table
from grading import grade
from harness import above, at_least, at_most, cached, data_folder, finish, options
from trainings import APART, COMPANIES, task_for, trained_here

STRATEGIES = ("fedavg", "fedprox", "fedavgm")


def simulated(name: str, preset: str, validation: str, given: Namespace) -> dict:
    """A real gateway and agents, with scoring, timed from start to end."""
    task, data, out = (
        task_for(name, preset, given),
        data_folder() / name,
        given.work / f"{name}-{preset}",
    )

    def run() -> dict:
        resumed, start = out.exists(), time.perf_counter()
        with simulate(task, {c: data / c for c in COMPANIES}, data / validation, out) as finished:
            minutes = (time.perf_counter() - start) / 60
        return finished.summary() | ({} if resumed else {"minutes": minutes})

    result = cached(out.with_suffix(".json"), run)
    return result | {"test": grade((out / "model.onnx").read_bytes(), task, data / "test")}


def yolo_in(seconds: float, task: Task) -> dict:
    """YOLOv4-tiny, with as many photos as it can go through in that time."""
    torch.set_num_threads(1)
    task = task.changed("model", architecture="yolov4-tiny")
    collection, weights = (
        read_collection(data_folder() / "hardhat/c2", task),
        first_model(task).weights,
    )
    for epochs in (0.02, 0.2):  # the first warms up
        began = time.process_time()
        train_round(task.with_training(local_epochs=epochs), collection, weights, 1, "trial")
    an_epoch = (time.process_time() - began) / epochs * len(COMPANIES)
    task = task.with_training(local_epochs=seconds / an_epoch / task.training.rounds)
    return trained_here(task, APART)


def compared(given: Namespace) -> dict[str, dict]:
    task = task_for("hardhat", "quick", given)
    single = task.with_training(strategy="fedavg")
    default = task.training.strategy
    runs = {
        strategy: partial(trained_here, task.with_training(strategy=strategy), APART)
        for strategy in dict.fromkeys((default, *STRATEGIES))
    }
    runs["pooled"] = partial(trained_here, single, [COMPANIES])
    alone = {
        f"{company} alone": partial(trained_here, single, [(company,)]) for company in COMPANIES
    }
    with ProcessPoolExecutor(mp_context=get_context("spawn"), initializer=keep_memory) as pool:
        started = {
            name: pool.submit(cached, given.work / f"{name}.json", run)
            for name, run in runs.items()
        }
        later = {
            "yolov4-tiny": partial(yolo_in, started[default].result()["seconds"], task)
        } | alone
        started |= {
            name: pool.submit(cached, given.work / f"{name}.json", run)
            for name, run in later.items()
        }
        return {name: future.result() for name, future in started.items()}


def main() -> None:
    keep_memory()  # as an agent does
    given = options(__doc__, "speed", "standard", "thorough", "doors", "comparisons")
    task, targets, details = task_for("hardhat", "standard", given), [], {}
    if "speed" in given.only:
        photos = 80 if given.quick else 320
        measure = partial(
            training_speed.measure, task, data_folder() / "hardhat/c2", given.work, photos
        )
        speed = details["speed"] = cached(given.work / "speed.json", measure)
        for kind in ("default", "whole_frames"):
            ratio = speed[kind] / speed["ultralytics"]["photos_per_second"]
            targets.append(at_least(f"training speed over Ultralytics, {kind}", ratio, 2))
    for preset, accuracy, recall, minutes in (
        ("standard", 0.92, 0.90, 30),
        ("thorough", 0.95, 0.95, 120),
    ):
        if preset in given.only:
            run = details[preset] = simulated("hardhat", preset, "v1", given)
            targets.append(
                at_least(f"hardhat {preset}: accuracy", run["test"]["accuracy"], accuracy)
            )
            targets.append(at_least(f"hardhat {preset}: recall", run["test"]["recall"], recall))
            if preset == "thorough":
                targets.append(at_least("hardhat thorough: AP50", run["test"]["ap50"], 0.85))
            if "minutes" in run:  # a resumed run has no honest time
                targets.append(at_most(f"hardhat {preset}: minutes", run["minutes"], minutes))
    if "doors" in given.only:
        train = partial(trained_here, task_for("doors", "standard", given), APART)
        run = details["doors"] = cached(given.work / "doors.json", train)
        targets.append(at_least("doors: macro-F1", run["test"]["macro_f1"], 0.70))
    if "comparisons" in given.only:
        runs = details["comparisons"] = compared(given)
        right = {name: 100 * run["test"]["accuracy"] for name, run in runs.items()}
        federated, best_alone = (
            right[task.training.strategy],
            max(right[f"{c} alone"] for c in COMPANIES),
        )
        targets.append(at_most("points behind pooled training", right["pooled"] - federated, 1))
        targets.append(above("points ahead of the best company alone", federated - best_alone, 0))
        figures = ("accuracy", "recall", "ap50")
        rows = (
            (name, f"{r['seconds']:.0f}", *(f"{r['test'][f]:.3f}" for f in figures))
            for name, r in runs.items()
        )
        print_table(["Quick preset", "CPU seconds", *figures], rows)
    finish(given.out, targets, details)


if __name__ == "__main__":
    main()
