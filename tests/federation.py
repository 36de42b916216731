"""Real gateway and agent processes, driven through the `fedinspect` command."""

import json
import os
import queue
import secrets
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from importlib.resources import files

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from fedinspect_gateway.access import Access
from fedinspect_operator.scenes import draw_folder
from fedinspect_proto import https

COMMAND = [sys.executable, "-m", "fedinspect_operator"]
SMALL = """
[model]
backbone = "test_resnet"
pretrained = false
input_size = 64
[training]
rounds = {rounds}
local_epochs = 1
"""


def small_task(path, rounds=2, name="heater"):
    rules = (files("fedinspect_operator") / "templates/heater.toml").read_text("utf-8")
    path.write_text(
        rules.replace('"heater"\n', f'"{name}"\n', 1) + SMALL.format(rounds=rounds), "utf-8"
    )
    return path


def scenes(folder, each=6):
    draw_folder(folder, {"hazardous": each, "normal": each, "irrelevant": each // 2})
    return folder


def run(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )


def succeed(*arguments):
    done = run(*arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) if "--json" in arguments else done.stdout


def complaint(*arguments, **options):
    """The one message with which the command fails."""
    done = run(*arguments, **options)
    assert done.returncode == 1, done.stderr
    assert "Traceback" not in done.stderr
    [message] = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
    return message


class Background:
    """A command in a process group of its own, so that nothing it starts can be overlooked."""

    def __init__(self, *arguments, prelude="", wrapper=(), **options):
        """`prelude` is Python that runs first in the same process."""
        program = [
            sys.executable,
            "-c",
            f"{prelude}\nfrom fedinspect_operator.cli import main; main()",
        ]
        self.process = subprocess.Popen(
            [*wrapper, *(program if prelude else COMMAND), *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **options,
        )

    def until(self, words):
        seen = ""
        for line in self.process.stdout:
            if words in line:
                return line
            seen += line
        raise AssertionError(f"it ended without saying {words!r}:\n{seen}")

    def finish(self):
        """Its remaining output. That ends only once every process that inherited it has."""
        return self.process.communicate(timeout=300)[0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def start_gateway(home, port=0, grpc_port=0, *more, **options):
    places = ("--home", home, "--port", port, "--grpc-port", grpc_port)
    gateway = Background("gateway", "run", *places, *more, **options)
    gateway.until("ready")
    return gateway


def ports_of(home):
    access = Access.load(home)
    return int(access.url.rpartition(":")[2]), access.grpc_port


@contextmanager
def mqtt(home, user, password, will=False):
    """A client, and what it hears: the answers to CONNECT and SUBSCRIBE, then payloads."""
    heard = queue.SimpleQueue()
    client = Client(CallbackAPIVersion.VERSION2, secrets.token_hex(8), transport="websockets")
    client.tls_set_context(https.trusting(Access.load(home).authority))
    client.username_pw_set(user, password)
    if will:
        client.will_set("tasks/heater/receipts/other", b"x")
    client.on_connect = lambda *given: heard.put(not given[3].is_failure)
    client.on_subscribe = lambda *given: heard.put(not given[3][0].is_failure)
    client.on_message = lambda *given: heard.put(bytes(given[2].payload))
    client.connect("127.0.0.1", ports_of(home)[0])
    client.loop_start()
    try:
        yield client, lambda: heard.get(timeout=20)
    finally:
        client.disconnect()
        client.loop_stop()
