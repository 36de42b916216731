"""What the peers of the `rounds` benchmark share: each runs one server and its clients."""

import argparse
import ctypes
import ipaddress
import json
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from itertools import count, pairwise
from pathlib import Path

import numpy as np
import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

HOST = "127.0.0.1"
TENSORS = 100
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36


def weights(megabytes: float) -> dict[str, np.ndarray]:
    random, size = np.random.default_rng(0), round(megabytes * 1e6 / 4 / TENSORS)
    return {f"layer{i}": random.standard_normal(size, np.float32) for i in range(TENSORS)}


def tree_mib(pid: int) -> float:
    """The summed resident memory of a process and its descendants."""
    return _resident_mib(_tree(pid))


@dataclass
class Peak:
    mib: float = 0.0


@contextmanager
def peak_memory(pid: int) -> Iterator[Peak]:
    """The highest `tree_mib(pid)` inside the block, sampled ten times a second."""
    peak, done = Peak(tree_mib(pid)), threading.Event()

    def sample() -> None:
        for tick in count():
            if tick % 10 == 0:  # Finding descendants reads every process on the machine.
                tree = _tree(pid)
            peak.mib = max(peak.mib, _resident_mib(tree))
            if done.wait(0.1):
                return

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    try:
        yield peak
    finally:
        done.set()
        sampler.join()
        peak.mib = max(peak.mib, tree_mib(pid))


def _tree(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def _resident_mib(processes: list[psutil.Process]) -> float:
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 2**20


@dataclass
class Trial:
    companies: int
    megabytes: float
    rounds: int
    work: str
    port: int

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    @property
    def clients(self) -> list[str]:
        return [f"company-{i}" for i in range(self.companies)]

    def path(self, name: str) -> Path:
        return Path(self.work, name)

    def read(self, name: str) -> bytes:
        return self.path(name).read_bytes()

    def finish(self, boundaries: list[float]) -> None:
        """End the trial, given when each round started and when the last one ended."""
        draft = self.path("rounds.draft")
        draft.write_text(json.dumps([end - start for start, end in pairwise(boundaries)]))
        draft.rename(self.path("rounds.json"))  # The launcher must not see half a file.


def write_certificates(trial: Trial) -> None:
    """Write NAME.crt and NAME.key for `ca`, `server` and each client."""
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ["ca", "server"]}
    keys |= {name: ec.generate_private_key(ec.SECP256R1()) for name in trial.clients}
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))])
    pem, now = serialization.Encoding.PEM, datetime.now(UTC)
    for name, key in keys.items():
        certificate = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
            .issuer_name(x509.Name.from_rfc4514_string("CN=ca"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(minutes=1))
            .not_valid_after(now + timedelta(days=1))
            .add_extension(x509.BasicConstraints(name == "ca", None), critical=True)
            .add_extension(host, critical=False)
            .sign(keys["ca"], hashes.SHA256())
        )
        trial.path(f"{name}.crt").write_bytes(certificate.public_bytes(pem))
        trial.path(f"{name}.key").write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )


def main(
    version: str,
    serve: Callable[[Trial], None],
    take_part: Callable[[Trial, str], None],
    prepare: Callable[[Trial], None] = write_certificates,
    begin: Callable[[Trial], None] = lambda trial: None,
) -> None:
    """Run a peer's script, which starts itself again as the server and as each client.

    `prepare` runs before any of them is started, and `begin` after all are.
    """
    if sys.argv[1:2] == ["--as"]:
        name, trial = sys.argv[2], Trial(**json.loads(sys.argv[3]))
        if name == "server":
            serve(trial)
        else:
            take_part(trial, name)
        return

    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    for option, kind in {"companies": int, "megabytes": float, "rounds": int}.items():
        parser.add_argument(f"--{option}", type=kind, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    work = tempfile.mkdtemp(dir=given.work.resolve())  # Never an earlier trial's files.
    trial = Trial(given.companies, given.megabytes, given.rounds, work, _free_port())

    prepare(trial)
    with _no_process_left():
        processes = {"server": _start(trial, "server")}
        with peak_memory(processes["server"].pid) as peak:
            _wait(trial, processes, lambda: _listening(trial), seconds=300)
            processes |= {name: _start(trial, name) for name in trial.clients}
            begin(trial)
            _wait(trial, processes, trial.path("rounds.json").exists, 300 + 120 * trial.rounds)
    seconds = json.loads(trial.read("rounds.json"))
    result = {"version": version, "round_seconds": seconds, "server_peak_mib": peak.mib}
    given.out.write_text(json.dumps(result))


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def _listening(trial: Trial) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, trial.port)) == 0


def _start(trial: Trial, name: str) -> subprocess.Popen:
    command = [sys.executable, Path(sys.argv[0]).resolve(), "--as", name, json.dumps(asdict(trial))]
    prctl = ctypes.CDLL(None).prctl
    with trial.path(f"{name}.log").open("wb") as log:
        return subprocess.Popen(
            command,
            cwd=trial.work,
            stdout=log,
            stderr=log,
            # The child goes too if this process is killed outright.
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
        )


def _wait(
    trial: Trial, processes: dict[str, subprocess.Popen], done: Callable[[], bool], seconds: float
) -> None:
    deadline = time.monotonic() + seconds
    while True:
        # Read before `done`, because processes may fail harmlessly once the trial is over.
        failed = [name for name, process in processes.items() if process.poll()]
        if done():
            return
        if failed or time.monotonic() > deadline:
            name, fate = (failed[0], "failed") if failed else ("server", "took too long")
            tail = trial.read(f"{name}.log")[-3000:].decode(errors="replace")
            sys.exit(f"{tail}\n{name} {fate}; the logs are in {trial.work}")
        time.sleep(0.1)


@contextmanager
def _no_process_left() -> Iterator[None]:
    # Orphans, such as NVFlare's job processes, then stay descendants of this process.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    try:
        yield
    finally:
        while descendants := psutil.Process().children(recursive=True):
            for process in descendants:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(descendants, timeout=1)
