"""A round's time and the gateway's memory, beside Flower, NVFlare and a bare gRPC stream.

The peers are installed in environments of their own, and run with no network but loopback. That
needs `unshare` and `ip`.
"""

import json
import subprocess
import sys
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import load
from fedinspect.processes import keep_memory
from fedinspect_operator.terminal import print_table
from harness import at_least, at_most, cached, finish, options

PEERS = {"flower": "flwr==1.42.*", "nvflare": "nvflare==2.9.*"}
SYSTEMS = ("fedinspect", *PEERS, "bare")
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]
# Companies, megabytes, rounds, and the share of the faster peer's time that is allowed.
SHAPES = ((3, 1, 40, 1 / 2), (3, 45, 8, 1 / 3), (10, 45, 6, 1 / 3))
OVER_THE_LIMIT = 1.5


def python_of(system: str, work: Path) -> Path:
    if system not in PEERS:
        return Path(sys.executable)
    python = work.parent / system / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        packages = [PEERS[system], "psutil", "cryptography"]
        subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
    return python


def trial(system: str, companies: int, megabytes: int, rounds: int, given: Namespace) -> dict:
    """Its `seconds` is the median round after the first."""
    folder, rounds = given.work / system, max(3, rounds // 4) if given.quick else rounds
    folder.mkdir(exist_ok=True)

    def run() -> dict:
        subprocess.run(["sync"], check=True)  # so that no trial pays for the writes of the last
        if system == "fedinspect":
            return load.measure(companies, megabytes, rounds, folder)
        script, out = Path(__file__).parent / f"peers/{system}_rounds.py", folder / "result.json"
        shape = [f"--companies={companies}", f"--megabytes={megabytes}", f"--rounds={rounds}"]
        command = [python_of(system, given.work), script, *shape, "--work", folder, "--out", out]
        subprocess.run([*ISOLATED, *command], check=True)
        return json.loads(out.read_text())

    result = cached(given.work / f"{system}-{companies}x{megabytes}-{rounds}.json", run)
    return result | {"seconds": median(result["round_seconds"][1:])}


def beside_peers(given: Namespace, details: dict) -> list[dict]:
    targets = []
    for companies, megabytes, rounds, share in SHAPES:
        shape = f"{companies} x {megabytes} MB"
        runs = details[shape] = {s: trial(s, companies, megabytes, rounds, given) for s in SYSTEMS}
        allowed, limit = share * min(runs[p]["seconds"] for p in PEERS), runs["bare"]["seconds"]
        allowed = max(allowed, OVER_THE_LIMIT * limit)
        targets.append(at_most(f"{shape}: seconds", runs["fedinspect"]["seconds"], allowed))
        rows = ((s, f"{r['seconds']:.3f}", f"{r['server_peak_mib']:.0f}") for s, r in runs.items())
        print_table([shape, "Seconds a round", "Server's peak, MiB"], rows)
    ours, theirs = (runs[system]["server_peak_mib"] for system in ("fedinspect", "nvflare"))
    return [*targets, at_most(f"{shape}: peak memory over NVFlare's", ours / theirs, 1 / 3)]


def growth(given: Namespace, details: dict) -> list[dict]:
    ours = partial(trial, "fedinspect", given=given)
    ten, fifty, long = ours(10, 45, SHAPES[-1][2]), ours(50, 45, 3), ours(3, 1, 210)
    few, many = ours(20, 1, 10), ours(200, 1, 6)
    details["growth"] = {
        "50 x 45 MB": fifty,
        "3 x 1 MB": long,
        "20 x 1 MB": few,
        "200 x 1 MB": many,
    }
    memory = {int(number): mib for number, mib in long["mib_by_round"].items()}
    early, late = (memory[min(memory, key=lambda n: abs(n - near))] for near in (20, 200))
    wider = fifty["server_peak_mib"] / ten["server_peak_mib"]
    dearer = (many["seconds"] / 200) / (few["seconds"] / 20)
    return [
        at_most("peak memory at 50 companies over 10", wider, 1.1),
        at_most("memory at round 200 over round 20", late / early, 1.05),
        at_most("a company's cost among 200 over among 20", dearer, 1.25),
    ]


def compression(given: Namespace, details: dict) -> list[dict]:
    from trainings import APART, task_for, trained_here

    task = task_for("hardhat", "quick", given)
    tasks = {task.training.strategy: task, "compressed": task.with_training(compress=True)}
    with ProcessPoolExecutor(mp_context=get_context("spawn"), initializer=keep_memory) as pool:
        started = [
            pool.submit(cached, given.work / f"{name}.json", partial(trained_here, each, APART))
            for name, each in tasks.items()
        ]
        exact, compressed = details["compression"] = [each.result() for each in started]
    lost = 100 * (exact["test"]["macro_f1"] - compressed["test"]["macro_f1"])
    return [
        at_least("compression", exact["update_bytes"] / compressed["update_bytes"], 4),
        at_most("points of macro-F1 lost to compression", lost, 0.5),
    ]


def main() -> None:
    parts = {"peers": beside_peers, "growth": growth, "compression": compression}
    given, details = options(__doc__, *parts), {}
    targets = [target for name in given.only for target in parts[name](given, details)]
    finish(given.out, targets, details)


if __name__ == "__main__":
    main()
