"""A gateway and its members as separate commands, from publishing to payout."""

import hashlib
import os
import queue
import secrets
import socket
import stat
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import grpc
import httpx2
import numpy as np
import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from prometheus_client.parser import text_string_to_metric_families
from safetensors.numpy import load, save

from federation import Background, complaint, ports_of, scenes, small_task, start_gateway, succeed
from fedinspect.storage import write_whole
from fedinspect_agent.inbox import Inbox
from fedinspect_agent.link import Superseded
from fedinspect_agent.start import connect
from fedinspect_gateway.access import Access
from fedinspect_inspector.courier import deliver
from fedinspect_inspector.outbox import Outbox
from fedinspect_operator.client import operating
from fedinspect_proto import https
from fedinspect_proto.enrolment import Identity, Invitation, enrol
from fedinspect_proto.envelopes import new_key
from fedinspect_proto.errors import ProtocolError
from fedinspect_proto.federation_pb2 import Nothing
from fedinspect_proto.federation_pb2_grpc import FederationStub
from fedinspect_proto.feedback import Batch, Receipt, Record, topic


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A finished task, whose gateway was killed once along the way."""
    root = tmp_path_factory.mktemp("deployment")
    home, validation = root / "gateway", scenes(root / "validation")
    at = ("--gateway", home)
    with ExitStack() as stack:
        doomed = stack.enter_context(start_gateway(home))
        task = small_task(root / "task.toml", rounds=3)
        published = succeed(
            "task",
            "publish",
            task,
            "--validation",
            validation,
            "--invite=a",
            "--invite=b",
            *at,
            "--json",
        )
        agents = [
            stack.enter_context(
                Background(
                    *("agent", "run", "--invitation", invitation, "--threads", 1),
                    *("--photos", scenes(root / f"photos-{name}", 12), "--home", root / name),
                )
            )
            for name, invitation in published["invitations"].items()
        ]
        agents[0].until("round 2:")
        doomed.process.kill()
        agents[0].until("trying again")
        gateway = stack.enter_context(start_gateway(home, *ports_of(home)))
        assert succeed("task", "status", "heater", "--watch", *at, "--json")["phase"] == "finished"
        for agent in agents:
            assert "training is over" in agent.finish()
            assert agent.process.returncode == 0
        succeed("task", "export", "heater", "--out", root / "model.onnx", *at)
        yield SimpleNamespace(
            root=root,
            home=home,
            at=at,
            pid=gateway.process.pid,
            access=Access.load(home),
            validation=validation,
            operator=stack.enter_context(operating(home)),
            invitations=published["invitations"],
            model=root / "model.onnx",
            release=hashlib.sha256((root / "model.onnx").read_bytes()).hexdigest(),
        )


def device(site, name):
    invitation = Invitation.decode(site.operator.invite("device", name, company=name))
    enrol(site.root / name, invitation, "device", write_whole)
    return Identity.load(site.root / name)


@contextmanager
def mqtt(site, user, password, will=False):
    """A client, and what it hears: the answers to CONNECT and SUBSCRIBE, then payloads."""
    heard = queue.SimpleQueue()
    client = Client(CallbackAPIVersion.VERSION2, secrets.token_hex(8), transport="websockets")
    client.tls_set_context(https.trusting(site.access.authority))
    client.username_pw_set(user, password)
    if will:
        client.will_set("tasks/heater/receipts/other", b"x")
    client.on_connect = lambda *given: heard.put(not given[3].is_failure)
    client.on_subscribe = lambda *given: heard.put(not given[3][0].is_failure)
    client.on_message = lambda *given: heard.put(bytes(given[2].payload))
    client.connect("127.0.0.1", ports_of(site.home)[0])
    client.loop_start()
    try:
        yield client, lambda: heard.get(timeout=20)
    finally:
        client.disconnect()
        client.loop_stop()


def test_feedback_is_priced_and_paid_out_by_share(site):
    home = ("--home", site.root / "phone")
    succeed(
        "feedback", "enrol", succeed("device", "invite", "phone", "--company=a", *site.at), *home
    )
    with closing(Outbox(site.root / "phone")) as outbox:
        for outcome in ["correct"] * 1100 + ["missed_hazard"]:
            outbox.add("heater", site.release, outcome)
        outbox.add("heater", "0" * 64, "correct")
    number = succeed("feedback", "add", site.model, "correct", *home, "--json")["number"]
    sent = succeed("feedback", "send", *home, "--json")
    assert (sent["accepted"], [each["number"] for each in sent["refused"]]) == (1102, [1102])
    succeed("feedback", "correct", number, "false_alarm", *home)
    succeed("feedback", "send", *home)

    preview = succeed("settle", "heater", *site.at, "--json")
    assert preview["charged"]["a"] == 1100 * 12 - 48 - 3
    closed = succeed("settle", "heater", "--close", *site.at, "--json")
    assert closed["payouts"] == preview["payouts"] and not preview["paid"]
    pool = closed["revenue"] - closed["operator_fee"]
    for name, earned in succeed("contributions", "heater", *site.at, "--json")["companies"].items():
        assert abs(closed["paid"].get(name, 0) - pool * earned["share"]) < 1
    assert sum(closed["paid"].values()) == pool > 0
    assert site.operator.settle("heater", close=True).revenue == 0


def test_repeats_forgeries_and_late_revisions_cost_nothing(site):
    identity = device(site, "tablet")
    admission = identity.membership.admission
    with mqtt(site, "tablet", admission.password) as (client, hear):
        assert hear()
        client.subscribe(topic("+", "receipts", "tablet"))
        assert hear()

        def send(number, revision, outcome, key=identity.key):
            record = Record(
                number=number, revision=revision, made=1, release=site.release, outcome=outcome
            )
            batch = Batch(task="heater", device="tablet", records=(record,))
            client.publish(topic("heater", "feedback", "tablet"), batch.signed(key))

        send(9, 1, "missed_hazard", key=new_key())
        client.publish(topic("heater", "feedback", "tablet"), b"noise")
        for revision, outcome in (
            (2, "correct"),
            (2, "correct"),
            (1, "false_alarm"),
            (2, "false_alarm"),
        ):
            send(1, revision, outcome)
        answers = [Receipt.verified(hear(), admission.signing_key).answers[0] for _ in range(4)]
    assert [answer.refusal is None for answer in answers] == [True, True, True, False]
    assert site.operator.settle("heater", close=False).charged["tablet"] == 12


def test_a_device_that_lost_its_outbox_is_still_counted(site):
    identity = device(site, "reset")
    for _ in range(2):
        with closing(Outbox(site.root / "reset")) as outbox:
            assert outbox.add("heater", site.release, "correct") == 1
            deliver(identity, outbox)
        (site.root / "reset/outbox.db").unlink()
    assert site.operator.settle("heater", close=False).charged["reset"] == 24


def test_the_broker_keeps_devices_to_their_own_topics(site):
    identity = device(site, "nosy")
    password = identity.membership.admission.password
    for login in (
        (None, None),
        ("nosy", "guess"),
        ("@gateway", password),
        ("nosy", password, True),
    ):
        with mqtt(site, *login) as (_, hear):
            assert hear() is False
    with mqtt(site, "nosy", password) as (client, hear):
        assert hear()
        for pattern in (
            "#",
            "tasks/+/receipts/+",
            "tasks/heater/receipts/phone",
            "tasks/+/feedback/nosy",
        ):
            client.subscribe(pattern)
            assert hear() is False
    succeed("device", "revoke", "nosy", *site.at)
    with closing(Outbox(site.root / "nosy")) as outbox:
        outbox.add("heater", site.release, "correct")
        with pytest.raises(ProtocolError, match="revoked"):
            deliver(identity, outbox)
        assert outbox.waiting() == 1


def test_a_bad_update_is_refused_and_revocation_cuts_the_stream(site, tmp_path):
    task = small_task(tmp_path / "task.toml", name="second")
    task.write_text(task.read_text("utf-8").replace('"flue"]\n', '"flue", "meter"]\n', 1), "utf-8")
    succeed("task", "continue", "heater", task, "--validation", site.validation, *site.at)
    inherited = site.operator.contributions("second").companies
    assert inherited == site.operator.contributions("heater").companies

    rogue = connect(tmp_path, Invitation.decode(site.operator.invite("company", "rogue")))
    with pytest.raises(ProtocolError, match="has not accepted"):
        rogue.download("second", "x")
    offer = rogue.offer("second")
    rogue.join(offer, 10)
    succeed(
        "agent", "accept", "second", "--photos", site.root / "photos-a", "--home", site.root / "a"
    )
    with closing(Inbox(rogue, "second")) as inbox:
        assignments = iter(inbox)
        assignment = next(assignments)
        with pytest.raises(Superseded):
            rogue.download("second", offer.contract.validation)
        base = load(rogue.download("second", assignment.model))
        assert len(base["class_head.bias"]) == 3
        poisoned = save(base | {"class_head.bias": np.full(3, np.nan, np.float32)})
        for content, reason in (
            (b"junk", "safetensors"),
            (poisoned * 2, "limit"),
            (poisoned, "NaN"),
        ):
            (tmp_path / "update").write_bytes(content)
            with pytest.raises(ProtocolError, match=f"refused.*{reason}"):
                rogue.upload("second", assignment, tmp_path / "update")
        assert (
            "class_head.bias holds NaN" in site.operator.status("second").companies["rogue"].refusal
        )
        site.operator.revoke("company", "rogue")
        for call in (lambda: next(assignments), rogue.offers):
            with pytest.raises(ProtocolError, match="revoked rogue"):
                call()
    succeed("task", "cancel", "second", *site.at)
    assert site.operator.status("second").phase == "cancelled"


def test_strangers_get_nothing(site):
    metrics_token = (site.home / "metrics.token").read_text()
    with httpx2.Client(
        base_url=site.access.url, verify=https.trusting(site.access.authority), trust_env=False
    ) as http:
        routes = [
            "tasks",
            "tasks/heater/model",
            "tasks/heater/settlement",
            "members/company",
            "validation-sets",
        ]
        for route in routes:
            for method in ("GET", "POST"):
                for headers in ({}, {"Authorization": f"Bearer {metrics_token}"}):
                    assert (
                        http.request(method, f"/api/v1/{route}", headers=headers).status_code == 401
                    )
        assert http.get("/metrics").status_code == 401
    anonymous = grpc.ssl_channel_credentials(site.access.authority.encode())
    channel = grpc.secure_channel(f"127.0.0.1:{site.access.grpc_port}", anonymous)
    with channel, pytest.raises(grpc.RpcError):
        FederationStub(channel).ListTasks(Nothing(), timeout=10)


def test_metrics(site):
    token = (site.home / "metrics.token").read_text()
    with https.connect(site.access.url, site.access.authority, token) as http:
        families = text_string_to_metric_families(http.get("/metrics").text)
    samples = {
        s.name: s.value for f in families for s in f.samples if s.labels == {"task": "heater"}
    }
    assert (
        samples["fedinspect_rounds_completed"],
        samples["fedinspect_scoring_backlog_rounds"],
    ) == (3, 0)


def test_secrets_are_private_and_the_server_has_no_torch(site):
    private = [*site.home.glob("*.key"), *site.home.glob("*.token"), site.home / "operator.json"]
    for path in (*private, site.home / "gateway.db", site.root / "a/key.pem"):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    libraries = Path(f"/proc/{site.pid}/maps").read_text()
    assert "grpc" in libraries and "libtorch" not in libraries


def test_mistakes_get_one_message(site, tmp_path):
    again = ("agent", "run", "--invitation", site.invitations["a"], "--home", tmp_path / "thief")
    assert "invitation has been used" in complaint(*again)
    assert "another gateway is running" in complaint("gateway", "run", "--home", site.home)
    assert "no task called" in complaint("contributions", "nothing", *site.at)
    assert "no gateway has run" in complaint("task", "status", "--gateway", tmp_path / "none")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for busy, free in (("--port", "--grpc-port"), ("--grpc-port", "--port")):
            options = (busy, taken.getsockname()[1], free, 0, "--home", tmp_path / "other")
            assert f"in use. Choose another {busy}" in complaint("gateway", "run", *options)


def test_an_impostor_gateway_gets_no_token(site, tmp_path):
    with start_gateway(tmp_path / "impostor"):
        real = Invitation.decode(site.operator.invite("company", "careful"))
        lured = real.model_copy(update={"url": Access.load(tmp_path / "impostor").url}).encoded()
        environment = os.environ | {"FEDINSPECT_INVITATION": lured}
        assert "not the gateway" in complaint(
            "agent", "run", "--home", tmp_path / "x", env=environment
        )
