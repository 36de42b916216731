"""Times Ultralytics' nano detector. It runs in an environment of its own, with no network."""

import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import torch
import ultralytics

folder, side, photos, out = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4])
names = (folder / "classes.txt").read_text().splitlines()
Path("data.yaml").write_text(
    json.dumps({"path": str(folder), "train": "images", "val": "images", "names": names})
)
marks = []


class Timed(Exception):
    pass


def start(_: object) -> None:
    torch.set_num_threads(os.cpu_count())  # by default it leaves one core idle
    marks.append(time.perf_counter())


def end(trainer: object) -> None:
    if len(marks) == 2:  # the first epoch warms up
        rate = len(trainer.train_loader.dataset) / (time.perf_counter() - marks[1])
        out.write_text(json.dumps({"version": ultralytics.__version__, "photos_per_second": rate}))
        raise Timed


model = ultralytics.YOLO("yolo11n.yaml")
model.add_callback("on_train_epoch_start", start)
model.add_callback("on_train_epoch_end", end)
share = photos / len(list((folder / "images").iterdir()))
with suppress(Timed):
    model.train(
        data="data.yaml",
        imgsz=side,
        batch=8,
        fraction=share,
        cache="ram",
        val=False,
        plots=False,
        device="cpu",
    )
