"""Trainings on the public photos, in one process."""

import tempfile
import time
import tomllib
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import torch

from fedinspect.aggregation import as_sent, parts_of, server_step, update_layout
from fedinspect.evaluation import Examiner
from fedinspect.models.start import first_model
from fedinspect.models.training import train_round
from fedinspect.photos.collection import read_collection
from fedinspect.photos.records import Collection
from fedinspect.task import Task
from fedinspect.tensors import file_size, layout_of
from fedinspect.validation import ValidationSet, pack
from grading import grade
from harness import data_folder

COMPANIES = ("c1", "c2", "c3")
# The first sets the thresholds. Settings are compared on all of them.
VALIDATION = {"hardhat": ("v1", "v2"), "doors": ("validation",)}
APART = [(company,) for company in COMPANIES]


def task_for(name: str, preset: str, given: Namespace) -> Task:
    fields = tomllib.loads((data_folder().parent / f"tasks/{name}.toml").read_text())
    task = Task.model_validate(fields | {"training": {"preset": preset}})
    return task.with_training(rounds=2, local_epochs=0.25) if given.quick else task


def trained_here(task: Task, sites: list[tuple[str, ...]]) -> dict:
    """The same training without a gateway or scoring, on one core. A site may pool companies."""
    torch.set_num_threads(1)
    data, folders = data_folder() / task.name, VALIDATION[task.name]
    collections = {"+".join(site): pooled(task, data, site) for site in sites}
    start = first_model(task)
    weights, velocity, began = start.weights, {}, time.process_time()
    for number in range(1, task.training.rounds + 1):
        updates = [
            as_sent(task.training, train_round(task, collection, weights, number, name))
            for name, collection in collections.items()
        ]
        parts = parts_of([len(collection.photos) for collection in collections.values()])
        weighted = list(zip(parts, updates, strict=True))
        weights, velocity = server_step(task.training, weights, velocity, weighted)
    seconds = time.process_time() - began
    with tempfile.NamedTemporaryFile() as file:
        pack(task, read_collection(data / folders[0], task), None, file)
        file.flush()
        model, _ = Examiner(task, start.template, ValidationSet.open(Path(file.name))).release(
            weights
        )
    validation = grade(model, task, *(data / folder for folder in folders))
    moving = {name: array for name, array in weights.items() if name not in start.frozen}
    return {
        "seconds": seconds,
        "update_bytes": file_size(update_layout(task.training, layout_of(moving))),
        "validation": validation,
        "test": grade(model, task, data / "test"),
    }


def pooled(task: Task, data: Path, companies: tuple[str, ...]) -> Collection:
    parts = {company: read_collection(data / company, task) for company in companies}
    photos = [
        replace(p, file=f"{name}/{p.file}") for name, part in parts.items() for p in part.photos
    ]
    return replace(parts[companies[0]], folder=data, photos=tuple(photos))
