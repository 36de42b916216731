"""Companies dealt from the hard-hat photos, honest and otherwise."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from fedinspect.hazards import HAZARDOUS, IRRELEVANT, NORMAL
from fedinspect.photos.records import Collection, Photo
from fedinspect.task import Task
from fedinspect.validation import categories_of
from harness import data_folder
from trainings import COMPANIES, pooled


@dataclass(frozen=True)
class Site:
    hazards: float = 0.2  # the share of its photos
    photos: int = 400
    labels: str = "true"  # or "careless", or "fake"
    sends: str = "update"  # or "zeros", "tenfold", "echo", or "noise later"
    rounds: range = range(1, 10_000)


SEVEN = {
    "5%": Site(0.05),
    "twin-a": Site(),
    "twin-b": Site(),
    "50%": Site(0.5),
    "mislabeller": Site(labels="careless"),
    "faker": Site(labels="fake"),
    "zero-sender": Site(sends="zeros"),
}
CHEATS = {
    "twin-a": Site(),
    "twin-b": Site(),
    "quitter": Site(rounds=range(1, 2)),
    "idler": Site(sends="noise later"),
    "scaler": Site(sends="tenfold"),
    "latecomer": Site(0.5, rounds=range(3, 10_000)),
    "echo": Site(sends="echo"),
}
TEN = {
    f"c{i}": Site(share, 280) for i, share in enumerate(np.repeat([0.05, 0.1, 0.2, 0.3, 0.5], 2))
}


def deal(task: Task, sites: dict[str, Site], seed: int) -> dict[str, Collection]:
    """No photo goes to two companies. A tenth of each one's are irrelevant."""
    random, pool = np.random.default_rng(seed), pooled(task, data_folder() / "hardhat", COMPANIES)
    photos = [pool.photos[index] for index in random.permutation(len(pool.photos))]
    kinds = list(zip(photos, categories_of(task, photos), strict=True))
    piles = {
        k: iter([p for p, kind in kinds if kind == k]) for k in (HAZARDOUS, IRRELEVANT, NORMAL)
    }
    dealt = {}
    for name, site in sites.items():
        counts = {HAZARDOUS: round(site.hazards * site.photos), IRRELEVANT: site.photos // 10}
        counts[NORMAL] = site.photos - sum(counts.values())
        own = [photo for kind, count in counts.items() for photo in islice(piles[kind], count)]
        assert len(own) == site.photos or site.sends in ("zeros", "echo")
        dealt[name] = replace(pool, photos=tuple(relabelled(own, site.labels, random)))
    return dealt


def relabelled(photos: list[Photo], how: str, random: np.random.Generator) -> Iterator[Photo]:
    """A careless company swaps the classes in 30% of its photos. A faker calls helmets heads in
    half of them."""
    for photo in photos:
        if random.random() < {"true": 0, "careless": 0.3, "fake": 0.5}[how]:
            boxes = (replace(b, label=0 if how == "fake" else 1 - b.label) for b in photo.boxes)
            photo = replace(photo, boxes=tuple(boxes))
        yield photo
