"""Rounds of a real gateway and real agents that train nothing.

Run as a script, it is one process of agents.
"""

import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import numpy as np

from fedinspect.processes import keep_memory
from fedinspect.task import Task
from fedinspect.tensors import encode
from fedinspect_agent.commitments import Source, commit
from fedinspect_agent.start import connect
from fedinspect_agent.work import work
from fedinspect_operator.client import operating
from fedinspect_proto.enrolment import Invitation
from peers.trial import peak_memory, tree_mib, weights

MOST_PROCESSES = 10
TASK = "load"


def measure(companies: int, megabytes: float, rounds: int, folder: Path) -> dict:
    # One round more, since a round is timed until the next one opens. The peers use FedAvg too.
    training = {"rounds": rounds + 1, "patience": rounds + 1, "strategy": "fedavg"}
    task = Task(name=TASK, kind="classification", classes=["none"], training=training)
    names, resident = [f"company-{index}" for index in range(companies)], {}
    with ExitStack() as stack:

        def start(*arguments: object, **options: object) -> subprocess.Popen:
            process = subprocess.Popen([sys.executable, *map(str, arguments)], **options)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        gateway = start(
            *("-m", "fedinspect_operator", "gateway", "run", "--home", root / "gateway"),
            *("--port", 0, "--grpc-port", 0),
            stdout=subprocess.PIPE,
            stderr=stack.enter_context((folder / "gateway.log").open("w")),
        )
        gateway.stdout.readline()
        operator = stack.enter_context(operating(root / "gateway"))
        peak = stack.enter_context(peak_memory(gateway.pid))
        operator.publish_load_test(task, map(bytes, encode(weights(megabytes))), names)
        invitations = [operator.invite("company", name) for name in names]
        for first in range(min(companies, MOST_PROCESSES)):
            start(__file__, root, megabytes, json.dumps(invitations[first::MOST_PROCESSES]))
        # Asked seldom, so that measuring takes little from the two sides.
        while (status := operator.status(TASK)).phase != "finished":
            if status.trouble or status.notes:
                raise SystemExit(status.trouble or status.notes[0])
            resident[status.round] = tree_mib(gateway.pid)
            time.sleep(0.25)
    return {
        "round_seconds": [end - start for start, end in pairwise(status.opened)],
        "server_peak_mib": peak.mib,
        "mib_by_round": resident,
    }


def run_agents(root: Path, megabytes: float, invitations: list[str]) -> None:
    keep_memory()  # as `agent run` does
    common = weights(megabytes)

    def agent(text: str) -> None:
        invitation = Invitation.decode(text)
        home, random = Path(tempfile.mkdtemp(dir=root)), np.random.default_rng()

        def train(*_: object) -> dict:
            """No two updates are the same, or the gateway would keep only one."""
            return common | {"layer0": random.random(common["layer0"].shape, np.float32)}

        link = connect(home, invitation)
        commit(home, link, link.offer(TASK), Source(photos=home), photos=100)
        work(home, link, train)

    with ThreadPoolExecutor(len(invitations)) as pool:
        list(pool.map(agent, invitations))


if __name__ == "__main__":
    run_agents(Path(sys.argv[1]), float(sys.argv[2]), json.loads(sys.argv[3]))
