"""Reading a large folder: time and memory of `fedinspect photos check`, first and again."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from fedinspect_operator.scenes import Scene
from harness import at_most, finish, options

COMMAND = [sys.executable, "-m", "fedinspect_operator"]


def fill(folder: Path, count: int, size: tuple[int, int]) -> None:
    """Copies of one grainy scene, each made distinct by bytes after its end."""
    scene = Scene("benchmark")
    scene.room()
    scene.heater(has_flue=True)
    folder.mkdir()
    grain = Image.effect_noise(size, 40).convert("RGB")
    Image.blend(scene.photographed().resize(size), grain, 0.15).save(folder / "0.jpg", quality=90)
    photo = (folder / "0.jpg").read_bytes()
    (folder / "classes.txt").write_text("water heater\nflue\n")
    for index in range(count):
        (folder / f"{index}.jpg").write_bytes(photo + str(index).encode())
        (folder / f"{index}.txt").write_text(scene.yolo_rows())


def check(folder: Path, task: Path, count: int) -> dict:
    start = time.perf_counter()
    command = [*COMMAND, "photos", "check", folder, "--task", task, "--json"]
    environment = os.environ | {"FEDINSPECT_CACHE": str(folder.parent / "cache")}
    process = subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)
    report = process.stdout.read()
    usage = os.wait4(process.pid, 0)[2]
    seconds = time.perf_counter() - start
    assert len(json.loads(report)["photos"]) == count
    return {"seconds": seconds, "peak_mib": usage.ru_maxrss / 1024}


def main() -> None:
    given, details = options(__doc__), {}
    scale = 10 if given.quick else 1
    # Size decides the cost of decoding and count decides the rest, so the two are varied apart.
    for name, count, size, side in (
        ("12 megapixels", 500 // scale, (4000, 3000), 576),
        ("many", 100_000 // scale, (64, 48), 64),
    ):
        with tempfile.TemporaryDirectory(dir=given.work) as root:
            folder, task = Path(root, "photos"), Path(root, "task.toml")
            subprocess.run([*COMMAND, "task", "new", task], check=True, capture_output=True)
            task.write_text(
                task.read_text("utf-8").replace("# input_size =", f"input_size = {side} #"), "utf-8"
            )
            fill(folder, count, size)
            runs = {"first": check(folder, task, count), "again": check(folder, task, count)}
            details[name] = {
                "photos": count,
                "photo_bytes": (folder / "0.jpg").stat().st_size,
            } | runs
    peak = max(each[run]["peak_mib"] for each in details.values() for run in ("first", "again"))
    finish(given.out, [at_most("peak memory, MiB", peak, 1024)], details)


if __name__ == "__main__":
    main()
