"""Bad updates, bad links, absent companies and full disks, against a real gateway."""

import errno
import itertools
import subprocess
import threading
import time
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from federation import ports_of, scenes, start_gateway, succeed
from fedinspect.errors import InputError
from fedinspect_agent import commitments
from fedinspect_agent.hours import Hours
from fedinspect_agent.inbox import Inbox
from fedinspect_agent.link import Refusal
from fedinspect_agent.shelf import Shelf
from fedinspect_agent.start import connect
from fedinspect_operator.client import operating
from fedinspect_proto.enrolment import Invitation
from fedinspect_proto.errors import ProtocolError
from fedinspect_proto.federation_pb2 import Assignment
from members import WEIGHTS, accept, add_one, as_file, enrolled, eventually, publish, send, working
from proxy import HOST, Proxy
from samples import heater_task

MEGABYTE = 1 << 20


def large(megabytes):
    return {"w": np.zeros((megabytes, MEGABYTE // 4), np.float32)}


def recording(bases):
    def train(commitment, base, number, progress):
        bases.append((commitment.contract.task.name, number, base["w"].flat[0]))
        return add_one(commitment, base)

    return train


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    home = tmp_path_factory.mktemp("gateway")
    with start_gateway(home), operating(home) as operator:
        yield SimpleNamespace(home=home, operator=operator)


@pytest.fixture
def operator(gateway):
    return gateway.operator


@pytest.fixture
def proxied(tmp_path, monkeypatch):
    """A gateway that can be reached only through a proxy."""
    home = tmp_path / "gateway"
    with Proxy() as proxy, start_gateway(home, 0, 0, "--host", HOST, "--listen", "127.0.0.1"):
        for name in ("https_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        with operating(home) as operator:
            yield proxy, operator


def test_bad_updates_are_refused_whole_and_named(operator, tmp_path):
    publish(operator, "strict", ["rogue"], quorum=1)
    link = accept(enrolled(operator, tmp_path, "rogue"), "strict")
    good, w = as_file(WEIGHTS), WEIGHTS["w"]
    with closing(Inbox(link, "strict")) as inbox:
        assignment = inbox.next(60)
        for content, changes, reason in (
            (as_file(WEIGHTS | {"w": w + np.nan}), {}, "w holds NaN"),
            (as_file(WEIGHTS | {"w": w - np.inf}), {}, "w holds NaN or infinity"),
            (as_file(WEIGHTS | {"w": w[1:]}), {}, "w is F32[15, 16], not F32[16, 16]"),
            (as_file(WEIGHTS | {"batches": np.array(1.0)}), {}, "batches is F64[], not I64[]"),
            (as_file(WEIGHTS | {"extra": w}), {}, "'extra' is unknown"),
            (as_file({"w": w}), {}, "'batches' is missing"),
            (b"junk", {}, "not a safetensors file"),
            (good, {"model": "0" * 64}, "not trained from this round's model"),
            (good, {"digest": "0" * 64}, "do not match its manifest"),
            (good + b"more", {"size": len(good)}, "do not match its manifest"),
            (good * 100, {}, "larger than the limit"),
        ):
            with pytest.raises(Refusal) as refusal:
                send(link, "strict", assignment, content, **changes)
            status = operator.status("strict")
            assert reason in str(refusal.value) and reason in status.companies["rogue"].refusal
            assert status.round == 1 and "the update of rogue" in status.notes[0]
        send(link, "strict", assignment, good)
        assert inbox.next(60).round == 2


def test_arrival_order_changes_no_byte_and_integers_stay_integers(operator, tmp_path):
    links = {name: enrolled(operator, tmp_path, name) for name in "xyz"}
    # These cancel, so any other order of summing gives another result.
    changes = dict(zip("xyz", np.float32([1e30, 1, -1e30]), strict=True))
    models = set()
    for order in itertools.permutations("xyz"):
        task = "".join(order)
        publish(operator, task, "xyz")
        for name in order:
            accept(links[name], task)
        with closing(Inbox(links["x"], task)) as inbox:
            first = inbox.next(60)
            for name in order:
                update = {"w": WEIGHTS["w"] + changes[name], "batches": np.array(2)}
                send(links[name], task, first, as_file(update))
            second = inbox.next(60)
        models.add(b"".join(links["x"].download(task, second.model)))
    assert models == {as_file(WEIGHTS | {"batches": np.array(2)})}


def test_rounds_go_on_without_the_late_and_companies_come_and_go(operator, tmp_path):
    publish(operator, "open", ["steady", "slow"], rounds=3, quorum=1, deadline_hours=2 / 3600)
    steady, slow, new = (enrolled(operator, tmp_path, name) for name in ("steady", "slow", "new"))
    accept(steady, "open"), accept(slow, "open")
    eventually(lambda: operator.status("open").companies["slow"].state == "late")
    gate, bases = threading.Semaphore(1), []

    def at_the_gate(*given):
        gate.acquire()
        return add_one(*given)

    agent = working(steady, at_the_gate)
    eventually(lambda: operator.status("open").round == 2)
    assert operator.status("open").notes == ["round 1 closed without slow: too late"]
    commitments.leave(tmp_path / "slow", slow, "open")
    newcomer = working(accept(new, "open"), recording(bases))
    eventually(lambda: bases)
    gate.release(2)
    assert agent.result(60) is newcomer.result(60) is None
    assert bases[0] == ("open", 2, 1) and "slow" not in operator.status("open").companies


def test_a_company_trains_for_the_tasks_it_accepted_at_once(operator, tmp_path):
    link, bases = enrolled(operator, tmp_path, "busy"), []
    for task, compress in (("one", False), ("two", True), ("unwanted", False)):
        publish(operator, task, ["busy"], quorum=1, training={"compress": compress})
    both = threading.Barrier(2, timeout=60)

    def in_step(*given):
        both.wait()
        return recording(bases)(*given)

    working(accept(accept(link, "one"), "two"), in_step).result(60)
    assert sorted(bases) == [
        (task, n, pytest.approx(n - 1)) for task in ("one", "two") for n in (1, 2)
    ]
    assert operator.status("unwanted").phase == "joining"


def test_an_agent_goes_on_after_a_refusal(operator, tmp_path):
    publish(operator, "shaky", ["sound", "diverging"], quorum=1)
    sound, diverging = (enrolled(operator, tmp_path, name) for name in ("sound", "diverging"))

    def nan_at_first(_, base, number, __):
        return WEIGHTS | {"w": base["w"] + (np.nan if number == 1 else 0)}

    working(accept(sound, "shaky"))
    working(accept(diverging, "shaky"), nan_at_first).result(60)
    [note] = operator.status("shaky").notes
    assert note.startswith("round 1 refused the update of diverging")


def test_an_agent_rests_outside_its_hours(operator, tmp_path):
    publish(operator, "nightly", ["owl"], quorum=1)
    link, bases = accept(enrolled(operator, tmp_path, "owl"), "nightly"), []
    opens = datetime.now() + timedelta(hours=1)
    agent = working(
        link, recording(bases), Hours(opens.time(), (opens + timedelta(hours=1)).time())
    )
    eventually(lambda: operator.status("nightly").companies["owl"].state == "resting")
    with pytest.raises(InputError, match="another agent is running"):
        working(link).result(60)
    operator.cancel("nightly")
    assert agent.result(60) is None and not bases


def test_an_agent_hears_of_a_cancelled_task_after_losing_its_link(tmp_path):
    home, training = tmp_path / "gateway", threading.Event()

    def endless(_, __, ___, progress):
        training.set()
        while True:
            progress(0.5)
            time.sleep(0.01)

    with start_gateway(home), operating(home) as operator:
        publish(operator, "endless", ["a"], quorum=1)
        agent = working(accept(enrolled(operator, tmp_path, "a"), "endless"), endless)
        assert training.wait(60)
    with start_gateway(home, *ports_of(home)), operating(home) as operator:
        eventually(lambda: operator.status("endless").companies["a"].progress == 0.5)
        operator.cancel("endless")
        assert agent.result(60) is None


def test_a_repeated_start_command_does_not_undo_leaving(gateway, tmp_path):
    task = heater_task(name="once")
    gateway.operator.publish_load_test(task, [as_file(WEIGHTS)], [])
    invitation = Invitation.decode(gateway.operator.invite("company", "fickle", task="once"))
    start = (tmp_path / "agent", invitation, commitments.Source(photos=scenes(tmp_path / "p", 2)))
    link = connect(*start)
    assert link.offer("once").joined
    commitments.leave(tmp_path / "agent", link, "once")
    assert not connect(*start).offer("once").joined


def test_working_hours():
    def open_at(text):
        hours = Hours.parse(text)
        return [hour for hour in range(24) if hours.include(datetime(2030, 1, 1, hour).time())]

    assert open_at("22:00-02:00") == [0, 1, 22, 23]
    assert open_at("9:00 - 11:30") == [9, 10, 11]
    assert open_at("00:00-24:00") == list(range(24))
    for wrong in ("22", "night", "25:00-26:00", "1:00-2:00-3:00"):
        with pytest.raises(InputError, match="22:00-06:00"):
            Hours.parse(wrong)


def test_what_a_power_cut_damaged_is_not_used(tmp_path):
    shelf, assignment = Shelf(tmp_path), Assignment(round=1, model="0" * 64)
    update = shelf.store(assignment, WEIGHTS)
    assert shelf.finished(assignment) == update
    digest, content = update.suffix[1:], update.read_bytes()
    for path in (update, tmp_path / digest):
        path.write_bytes(bytes(100))
    assert shelf.finished(assignment) is None
    assert list(shelf.model(digest, lambda _, offset: [content[offset:]])) == list(WEIGHTS)
    assert list(shelf.model(digest, None)) == list(WEIGHTS)  # and what is here is not fetched again


def test_transfers_through_a_proxy_resume_after_a_cut(proxied, tmp_path):
    proxy, operator = proxied
    publish(operator, "far", ["a"], large(40), rounds=1, quorum=1)
    link, bases = accept(enrolled(operator, tmp_path, "a"), "far"), []
    proxy.carried.clear()
    proxy.cut_at = dict.fromkeys(("down", "up"), 35 * MEGABYTE)
    working(link, recording(bases)).result(60)
    assert not proxy.cut_at and len(bases) == 1
    # Bytes in flight are lost, but starting over would carry 75 each way.
    assert all(40 < carried / MEGABYTE < 65 for carried in proxy.carried.values())
    proxy.open = False
    link.dialler.hang_up()
    with pytest.raises(ProtocolError, match="the proxy in HTTPS_PROXY answered 403"):
        link.offers()


def test_a_link_survives_long_silent_training(proxied, tmp_path, caplog):
    proxy, operator = proxied
    publish(operator, "slow", ["a"], rounds=1, quorum=1)
    link = accept(enrolled(operator, tmp_path, "a"), "slow")
    tunnels = proxy.tunnels

    def silent(*given):
        time.sleep(85)  # gRPC's defaults would close the link at the fourth ping
        return add_one(*given)

    working(link, silent).result(150)
    assert proxy.tunnels == tunnels and "trying again" not in caplog.text


def test_updates_outlast_the_task_by_the_dispute_window(tmp_path):
    home = tmp_path / "gateway"
    with start_gateway(home), operating(home) as operator:
        link = enrolled(operator, tmp_path, "a")
        for task, days in (("brief", 2 / 86400), ("lasting", 90)):
            publish(operator, task, ["a"], quorum=1, dispute_days=days)
            accept(link, task)
        working(link).result(60)

        def kept():
            return sorted(len(list(folder.iterdir())) for folder in (home / "blobs").iterdir())

        # The first update and the model that it gives have the same bytes.
        eventually(lambda: kept() == [0, 3])


def test_a_backup_taken_during_training_goes_on_from_there(tmp_path, monkeypatch):
    monkeypatch.setattr("fedinspect_agent.inbox.LONGEST_PAUSE", 0.2)
    home, backup, bases = tmp_path / "gateway", tmp_path / "backup.zip", []
    with start_gateway(home), operating(home) as operator:
        publish(operator, "long", ["a"], large(1), rounds=10_000, quorum=1)
        agent = working(accept(enrolled(operator, tmp_path, "a"), "long"), recording(bases))
        eventually(lambda: len(bases) > 3)
        operator.save_backup(backup)
        saved = len(bases)
        eventually(lambda: len(bases) > saved + 3)
    succeed("gateway", "restore", backup, "--home", tmp_path / "restored")
    lost = len(bases)
    with start_gateway(tmp_path / "restored", *ports_of(home)), operating(home) as operator:
        eventually(lambda: len(bases) > lost + 3)
        operator.cancel("long")
        agent.result(60)
    assert 3 < bases[lost][1] <= saved + 1
    assert all(value == number - 1 for _, number, value in bases)


@pytest.mark.parametrize("spare_kib", [0, 1200])  # room for nothing, or for an update but no model
def test_a_full_disk_is_named_and_loses_nothing(tmp_path, monkeypatch, spare_kib):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("a small disk needs a mount namespace")
    monkeypatch.setattr("fedinspect_agent.inbox.LONGEST_PAUSE", 0.2)
    disk, bases = tmp_path / "disk", []
    disk.mkdir()
    mounting = f'mount -t tmpfs -o size=16m small {disk} && exec "$@"'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", mounting, "-"]
    with start_gateway(disk, wrapper=wrapper) as gateway:
        inside = Path(f"/proc/{gateway.process.pid}/root{disk}")
        with operating(inside) as operator:
            first = {"w": large(1)["w"] + 0.5}
            publish(operator, "tight", ["a"], first, rounds=3, quorum=1)
            link = accept(enrolled(operator, tmp_path, "a"), "tight")
            with (inside / "filler").open("wb", 0) as filler:
                with pytest.raises(OSError, check=lambda error: error.errno == errno.ENOSPC):
                    while True:
                        filler.write(bytes(4096))
                filler.truncate(filler.tell() - spare_kib * 1024)
            agent = working(link, recording(bases))
            trouble = eventually(lambda: operator.status("tight").trouble)
            what = "aggregate round 1" if spare_kib else "store updates"
            assert trouble == f"cannot {what}: No space left on device"
            if not spare_kib:
                with pytest.raises(ProtocolError, match="disk is full"):
                    operator.invite("company", "b")
            (inside / "filler").unlink()
            agent.result(60)
            assert operator.status("tight").trouble is None
    assert bases == [("tight", number, number - 0.5) for number in (1, 2, 3)]
