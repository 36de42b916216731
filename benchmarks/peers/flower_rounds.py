"""Rounds of Flower's FedAvg over TLS, through `start_server`: deprecated, but its fastest way."""

import os
import time

# Flower reads these as it is imported. The working folder of the server and clients is the trial's.
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_HOME=".flwr", no_grpc_proxy="127.0.0.1")

import flwr
from trial import Trial, main, weights


class TimedFedAvg(flwr.server.strategy.FedAvg):
    def __init__(self, trial: Trial) -> None:
        model = list(weights(trial.megabytes).values())
        super().__init__(
            fraction_evaluate=0.0,
            min_fit_clients=trial.companies,
            min_evaluate_clients=0,
            min_available_clients=trial.companies,
            initial_parameters=flwr.common.ndarrays_to_parameters(model),
        )
        self.trial, self.boundaries = trial, []

    def configure_fit(self, server_round, parameters, client_manager):
        # The first call waits for the clients to connect, which is no part of a round.
        instructions = super().configure_fit(server_round, parameters, client_manager)
        self.boundaries.append(time.perf_counter())
        return instructions

    def aggregate_fit(self, server_round, results, failures):
        if len(results) != self.trial.companies:
            raise RuntimeError(f"round {server_round} lost clients: {failures}")
        aggregate = super().aggregate_fit(server_round, results, failures)
        if server_round == self.trial.rounds:
            self.trial.finish([*self.boundaries, time.perf_counter()])
        return aggregate


class Echo(flwr.client.NumPyClient):
    def fit(self, parameters, config):
        return parameters, 1, {}


def serve(trial: Trial) -> None:
    flwr.server.start_server(
        server_address=trial.address,
        config=flwr.server.ServerConfig(num_rounds=trial.rounds),
        strategy=TimedFedAvg(trial),
        certificates=tuple(map(trial.read, ["ca.crt", "server.crt", "server.key"])),
    )


def take_part(trial: Trial, name: str) -> None:
    flwr.client.start_client(
        server_address=trial.address,
        client=Echo().to_client(),
        root_certificates=trial.read("ca.crt"),
    )


if __name__ == "__main__":
    main(flwr.__version__, serve, take_part)
