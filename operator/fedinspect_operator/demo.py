"""The whole loop on synthetic scenes: train, score, export, inspect, send feedback, pay."""

import hashlib
import sys
import threading
import tomllib
from contextlib import closing
from importlib.resources import files
from pathlib import Path

from fedinspect.hazards import VERDICTS, labelled_verdicts
from fedinspect.pricing import Outcome
from fedinspect.storage import write_whole
from fedinspect.task import Task
from fedinspect_inspector.courier import deliver
from fedinspect_inspector.inspection import inspect_folder, load_detector
from fedinspect_inspector.outbox import Outbox
from fedinspect_operator.accounts import print_contributions, print_revenue
from fedinspect_operator.reading import read_photos
from fedinspect_operator.scenes import draw_folder
from fedinspect_operator.simulation import Finished, simulate
from fedinspect_operator.terminal import output
from fedinspect_proto.enrolment import Identity, Invitation, enrol

HAZARD_PERCENT = {"company-a": 5, "company-b": 20, "company-c": 50}
PHOTOS = 300
VALIDATION = {"hazardous": 70, "normal": 60, "irrelevant": 20}
FIELD = {"hazardous": 20, "normal": 160, "irrelevant": 20}
SETTINGS = {
    "model": {"backbone": "mobilenetv4_conv_small.e2400_r224_in1k", "input_size": 224},
    "training": {"rounds": 4, "local_epochs": 0.6},
}


def run_demo(out: Path, stay: bool) -> None:
    template = files("fedinspect_operator") / "templates" / "heater.toml"
    task = Task.model_validate(tomllib.loads(template.read_text("utf-8")) | SETTINGS)
    output.print(
        "Three gas companies want to find water heaters with no flue, without sharing photos.\n"
        "Every scene here is synthetic: this program draws them, and they show no real home.\n"
    )
    scenes = out / "synthetic"
    for company, percent in HAZARD_PERCENT.items():
        hazardous, irrelevant = PHOTOS * percent // 100, PHOTOS // 10
        normal = PHOTOS - hazardous - irrelevant
        draw_folder(
            scenes / company, {"hazardous": hazardous, "normal": normal, "irrelevant": irrelevant}
        )
        output.print(f"  {company} has {PHOTOS} scenes, {percent}% of them hazardous")
    draw_folder(scenes / "validation", VALIDATION)
    draw_folder(scenes / "field", FIELD)
    output.print()

    sites = {company: scenes / company for company in HAZARD_PERCENT}
    with simulate(task, sites, scenes / "validation", out) as finished:
        outcomes = _inspect(task, finished.model, scenes / "field", out / "examples")
        _report(task, finished, outcomes, out / "device")
        output.print(
            f"\nAn inspector ran the model on {len(outcomes)} new scenes and sent signed feedback: "
            f"{outcomes.count('correct')} correct, {outcomes.count('false_alarm')} false alarms, "
            f"{outcomes.count('missed_hazard')} missed hazards."
        )
        settlement = finished.operator.settle(task.name, close=True)
        print_revenue(settlement)
        print_contributions(finished.contributions, settlement)
        output.print(f"\nAnnotated example photos: {out / 'examples'}\nThe model: {finished.model}")
        if stay and sys.stdin.isatty():
            output.print(
                f"\nThe gateway is still up. Ctrl-C stops it. Meanwhile, in another terminal:\n"
                f"  fedinspect task status --gateway {out / 'gateway'}"
            )
            threading.Event().wait()


def _inspect(task: Task, model: Path, field: Path, drawings: Path) -> list[Outcome]:
    """The scenes' labels stand in for the inspector's own eyes."""
    labelled = read_photos(field, task)
    truths = labelled_verdicts(task, labelled.photos, labelled.labelled)
    answers, _ = inspect_folder(load_detector(model), field / "images", drawings)
    outcomes: list[Outcome] = []
    for truth, answer in zip(truths, answers, strict=True):
        is_hazard, alarm = VERDICTS[truth] == "hazardous", answer.verdict == "hazardous"
        outcomes.append(
            "correct" if is_hazard == alarm else "false_alarm" if alarm else "missed_hazard"
        )
    return outcomes


def _report(task: Task, finished: Finished, outcomes: list[Outcome], home: Path) -> None:
    if not (home / "membership.json").exists():
        invitation = finished.operator.invite("device", "phone-1", company="company-a")
        enrol(home, Invitation.decode(invitation), "device", write_whole)
    release = hashlib.sha256(finished.model.read_bytes()).hexdigest()
    with closing(Outbox(home)) as outbox:
        for outcome in outcomes:
            outbox.add(task.name, release, outcome)
        deliver(Identity.load(home), outbox)
