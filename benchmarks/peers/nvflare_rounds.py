"""Rounds of NVFlare's FedAvg on a provisioned server and clients, with mutual TLS."""

import json
import os
import runpy
import shutil
import sys
import time
from dataclasses import asdict
from pathlib import Path

import nvflare
from nvflare.apis.executor import Executor
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.utils.fl_model_utils import FLModelUtils
from nvflare.app_common.workflows.fedavg import FedAvg
from nvflare.private.fed import authenticator
from trial import HOST, Trial, main, weights

ADMIN, ORG = "admin@example.com", "benchmark"
SCHEME = "tcp"  # The thinnest of its transports; the default adds WebSocket framing.
# By default idle clients ask for work every 2 s, and the server looks for results every 0.5 s.
# Asking is a request to the server, so asking more often than this takes time from transfers.
ASK_SECONDS, LOOK_SECONDS = 0.05, 0.01

# It finds its own address by connecting a socket to an outside one, and has no setting for that.
authenticator._get_client_ip = lambda: HOST


class TimedFedAvg(FedAvg):
    def __init__(self, trial: dict) -> None:
        self.trial, self.boundaries = Trial(**trial), []
        super().__init__(
            num_clients=self.trial.companies,
            num_rounds=self.trial.rounds,
            persistor_id="",
            task_check_period=LOOK_SECONDS,
        )

    def set_communicator(self, communicator):
        super().set_communicator(communicator)
        # 2.9.0 hands the period on under the wrong name, which holds rounds to multiples of 0.2 s.
        communicator._task_check_period = LOOK_SECONDS

    def load_model(self):
        return FLModel(ParamsType.FULL, weights(self.trial.megabytes))

    def sample_clients(self, num_clients=None):
        self.boundaries.append(time.perf_counter())
        return super().sample_clients(num_clients)

    def save_model(self, model):
        """The last step of a round. Like Flower, it is spared writing the model to disk."""
        if model.meta["nr_aggregated"] != self.trial.companies:
            raise RuntimeError(f"round {self.current_round} lost clients")
        if len(self.boundaries) == self.trial.rounds:
            self.trial.finish([*self.boundaries, time.perf_counter()])


class Echo(Executor):
    """Runs inside the client's job process, without the polling of a Client API script."""

    def execute(self, task_name, shareable, fl_ctx, abort_signal):
        received = FLModelUtils.from_shareable(shareable).params
        return FLModelUtils.to_shareable(FLModel(ParamsType.FULL, received))


def kit(trial: Trial, name: str) -> Path:
    return trial.path("rounds/prod_00") / name


def prepare(trial: Trial) -> None:
    # Imported here to keep it out of the server's memory.
    from nvflare.lighter.provision import Provisioner, prepare_builders, prepare_project

    participants = [
        {"name": "server", "type": "server", "default_host": HOST, "fed_learn_port": trial.port},
        {"name": ADMIN, "type": "admin", "role": "project_admin"},
        *({"name": name, "type": "client"} for name in trial.clients),
    ]
    builders = {
        "workspace.WorkspaceBuilder": {},
        "static_file.StaticFileBuilder": {"config_folder": "config", "scheme": SCHEME},
        "cert.CertBuilder": {},
        "signature.SignatureBuilder": {},
    }
    project = {
        "api_version": 3,
        "name": "rounds",
        "participants": [participant | {"org": ORG} for participant in participants],
        "builders": [{"path": f"nvflare.lighter.impl.{k}", "args": v} for k, v in builders.items()],
    }
    Provisioner(trial.work, prepare_builders(project)).provision(prepare_project(project))
    local = kit(trial, "server") / "local"
    resources = (local / "resources.json.default").read_text()
    (local / "resources.json").write_text(resources.replace("/tmp/nvflare", trial.work))
    # The first is what the kits' start scripts set; the second stops its logging of each task.
    os.environ.update(MALLOC_ARENA_MAX="4", FL_LOG_LEVEL="WARNING", TMPDIR=trial.work)


def run_site(trial: Trial, side: str, name: str) -> None:
    """What a kit's start script runs, but in this process, which has the address probe replaced."""
    settings = ["secure_train=true", f"uid={name}", f"org={ORG}", "config_folder=config"]
    sys.argv[1:] = ["-m", str(kit(trial, name)), "-s", f"fed_{side}.json", "--set", *settings]
    runpy.run_module(f"nvflare.private.fed.app.{side}.{side}_train", run_name="__main__")


def write_job(trial: Trial) -> Path:
    job, script = trial.path("job"), Path(__file__)
    workflow = {"path": f"{script.stem}.TimedFedAvg", "args": {"trial": asdict(trial)}}
    server = {
        "server": {"task_request_interval": ASK_SECONDS},
        "workflows": [{"id": "fedavg", **workflow}],
    }
    client = {"executors": [{"tasks": ["train"], "executor": {"path": f"{script.stem}.Echo"}}]}
    meta = {"name": "rounds", "min_clients": trial.companies, "deploy_map": {"app": ["@ALL"]}}
    (job / "app/config").mkdir(parents=True)
    (job / "meta.json").write_text(json.dumps(meta))
    for side, config in {"server": server, "client": client}.items():
        text = json.dumps({"format_version": 2} | config)
        (job / f"app/config/config_fed_{side}.json").write_text(text)
    (job / "app/custom").mkdir()
    for source in script, script.with_name("trial.py"):
        shutil.copy(source, job / "app/custom")
    return job


def submit_job(trial: Trial) -> None:
    from nvflare.fuel.flare_api.flare_api import new_secure_session

    admin = new_secure_session(ADMIN, str(kit(trial, ADMIN)), timeout=120)
    try:
        deadline = time.monotonic() + 300
        while len(admin.get_system_info().client_info) < trial.companies:
            if time.monotonic() > deadline:
                sys.exit(f"not every client connected; the logs are in {trial.work}")
            time.sleep(1)
        admin.submit_job(str(write_job(trial)))
    finally:
        admin.close()


if __name__ == "__main__":
    main(
        nvflare.__version__,
        serve=lambda trial: run_site(trial, "server", "server"),
        take_part=lambda trial, name: run_site(trial, "client", name),
        prepare=prepare,
        begin=submit_job,
    )
