"""The least a round can cost: its bytes over gRPC with mutual TLS, and the uploads made durable."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from queue import SimpleQueue

import grpc
from trial import Trial, main, weights

CHUNK = 2**20


def model_chunks(trial: Trial) -> list[bytes]:
    model = b"".join(weights(trial.megabytes).values())
    return [model[start : start + CHUNK] for start in range(0, len(model), CHUNK)]


def serve(trial: Trial) -> None:
    chunks, boundaries, uploads = model_chunks(trial), [], trial.path("uploads")
    uploads.mkdir()

    def mark_boundary() -> None:
        boundaries.append(time.perf_counter())
        if len(boundaries) > trial.rounds:
            shutil.rmtree(uploads)
            trial.finish(boundaries)

    everyone = threading.Barrier(trial.companies, mark_boundary)

    # One stream carries all of a client's rounds, so no round pays for a call or a poll.
    def rounds(received: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        everyone.wait()
        for _ in range(trial.rounds):
            yield from chunks
            with tempfile.NamedTemporaryFile(dir=uploads, delete=False) as file:
                file.writelines(islice(received, len(chunks)))
                file.flush()
                os.fsync(file.fileno())
                # The next upload reuses these pages, which is cheaper than getting fresh ones.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                if file.tell() != sum(map(len, chunks)):
                    context.abort(grpc.StatusCode.DATA_LOSS, "the upload was cut short")
            everyone.wait()

    methods = {"Rounds": grpc.stream_stream_rpc_method_handler(rounds)}
    handler = grpc.method_handlers_generic_handler("Bare", methods)
    server = grpc.server(ThreadPoolExecutor(trial.companies), [handler])
    identity = trial.read("server.key"), trial.read("server.crt")
    tls = grpc.ssl_server_credentials([identity], trial.read("ca.crt"), require_client_auth=True)
    server.add_secure_port(trial.address, tls)
    server.start()
    server.wait_for_termination()


def take_part(trial: Trial, name: str) -> None:
    chunks, outbox = model_chunks(trial), SimpleQueue()
    tls = grpc.ssl_channel_credentials(*map(trial.read, ["ca.crt", f"{name}.key", f"{name}.crt"]))
    # A proxy from the environment would be used even for loopback.
    with grpc.secure_channel(trial.address, tls, [("grpc.enable_http_proxy", 0)]) as channel:
        download = channel.stream_stream("/Bare/Rounds")(iter(outbox.get, None))
        for received, _ in enumerate(download, 1):
            if received % len(chunks) == 0:  # No training can start on part of a model.
                for chunk in chunks:
                    outbox.put(chunk)


if __name__ == "__main__":
    main(f"grpcio {grpc.__version__}", serve, take_part)
