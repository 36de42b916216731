"""`fedinspect feedback`"""

import hashlib
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from fedinspect_operator.commands.options import Json, group

app = group("Tell the gateway, from an inspector's device, how the model did.")

DEVICE_HOME = Path("fedinspect-device")
Home = Annotated[Path, Option(envvar="FEDINSPECT_DEVICE", help="Where its key and outbox live.")]
Outcome = Annotated[Literal["correct", "false_alarm", "missed_hazard"], Argument()]


@app.command()
def enrol(
    invitation: Annotated[str, Argument(envvar="FEDINSPECT_INVITATION")], home: Home = DEVICE_HOME
) -> None:
    """Join a gateway with an invitation from `fedinspect device invite`."""
    from fedinspect.storage import write_whole
    from fedinspect_proto import enrolment

    enrolment.enrol(home, enrolment.Invitation.decode(invitation), "device", write_whole)
    print(f"Enrolled as {enrolment.Identity.load(home).membership.admission.name}.")


@app.command()
def add(
    model: Annotated[Path, Argument(metavar="MODEL.onnx")],
    outcome: Outcome,
    home: Home = DEVICE_HOME,
    as_json: Json = False,
) -> None:
    """Record how one of the model's answers turned out. It needs no connection."""
    from fedinspect_inspector.inspection import load_detector
    from fedinspect_inspector.outbox import Outbox
    from fedinspect_operator.terminal import print_json
    from fedinspect_proto.enrolment import Identity

    Identity.load(home)
    task, release = load_detector(model).description.task, hashlib.sha256(model.read_bytes())
    with closing(Outbox(home)) as outbox:
        number, waiting = outbox.add(task, release.hexdigest(), outcome), outbox.waiting()
    if as_json:
        print_json({"number": number, "waiting": waiting})
    else:
        print(f"Added record {number}; {waiting} waiting for `fedinspect feedback send`.")


@app.command()
def correct(
    number: Annotated[int, Argument(min=1, max=2**31)], outcome: Outcome, home: Home = DEVICE_HOME
) -> None:
    """Change a record's outcome. The gateway reverses the old price."""
    from fedinspect_inspector.outbox import Outbox
    from fedinspect_proto.enrolment import Identity

    Identity.load(home)
    with closing(Outbox(home)) as outbox:
        outbox.correct(number, outcome)
        print(
            f"Corrected record {number}; {outbox.waiting()} waiting for `fedinspect feedback send`."
        )


@app.command()
def send(home: Home = DEVICE_HOME, as_json: Json = False) -> None:
    """Send the waiting records. Each is kept until the gateway's signed receipt comes back."""
    from fedinspect_inspector.courier import deliver
    from fedinspect_inspector.outbox import Outbox
    from fedinspect_operator.terminal import print_json
    from fedinspect_proto.enrolment import Identity

    identity = Identity.load(home)
    with closing(Outbox(home)) as outbox:
        answers = deliver(identity, outbox)
    refused = [
        {"number": each.record.number, "reason": each.refusal} for each in answers if each.refusal
    ]
    if as_json:
        print_json({"accepted": len(answers) - len(refused), "refused": refused})
    else:
        print(f"The gateway accepted {len(answers) - len(refused)} and refused {len(refused)}.")
        for refusal in refused:
            print(f"Record {refusal['number']}: {refusal['reason']}")
