"""Photos a second in training, beside Ultralytics on the same cores."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

from fedinspect.models import training
from fedinspect.models.network import build_network, weights_of
from fedinspect.photos.collection import read_collection
from fedinspect.task import Task


def measure(task: Task, folder: Path, work: Path, photos: int) -> dict:
    peer = _peer(task, folder, work, photos)
    ours = _ours(task, folder, photos)
    # Ultralytics trains on whole frames, so the same is timed here too, with crops turned off.
    with patch.object(training, "window_for", return_value=task.model.input_size):
        whole = _ours(task, folder, photos)
    return {"ultralytics": peer, "default": ours, "whole_frames": whole}


def _ours(task: Task, folder: Path, photos: int) -> float:
    collection, weights = read_collection(folder, task), weights_of(build_network(task, True))
    task = task.with_training(local_epochs=photos / len(collection.photos))
    training.train_round(task.with_training(local_epochs=0.02), collection, weights, 1, "warm-up")
    start = time.perf_counter()
    training.train_round(task, collection, weights, 1, "timed")
    return photos / (time.perf_counter() - start)


def _peer(task: Task, folder: Path, work: Path, photos: int) -> dict:
    python = work.parent / "ultralytics/bin/python"
    if not (python.parent / "yolo").exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "ultralytics-opencv-headless"], check=True
        )
    # It writes its own cache beside the labels.
    copy = shutil.copytree(
        folder, work / "peer/photos", copy_function=shutil.copyfile, dirs_exist_ok=True
    )
    copy.chmod(0o755)
    script, out = Path(__file__).with_name("ultralytics_peer.py"), work / "peer/result.json"
    command = [python, script, copy, str(task.model.input_size), str(photos), out]
    settings = {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(work / "peer")}
    isolated = ["unshare", "--map-root-user", "--net", *command]
    subprocess.run(isolated, cwd=work / "peer", env=os.environ | settings, check=True)
    return json.loads(out.read_text())
