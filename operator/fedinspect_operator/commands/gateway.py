"""`fedinspect gateway`"""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedinspect_operator.commands.options import GATEWAY_HOME, Gateway, group

app = group("Run the operator's service.")

Home = Annotated[
    Path, Option(envvar="FEDINSPECT_GATEWAY", help="Where its keys, database and models live.")
]
Backup = Annotated[Path, Argument(metavar="FILE.zip")]


@app.command()
def run(
    home: Home = GATEWAY_HOME,
    host: Annotated[
        str, Option(help="The name or address that members dial. Any but loopback opens the ports.")
    ] = "127.0.0.1",
    listen: Annotated[str | None, Option(help="Listen on this address only.")] = None,
    port: Annotated[int, Option(min=0, max=65535, help="HTTPS: API, MQTT and metrics.")] = 8443,
    grpc_port: Annotated[int, Option(min=0, max=65535, help="gRPC, for agents.")] = 8444,
    certificate_days: Annotated[
        float,
        Option(min=0.0001, max=800, help="How long certificates last. They renew themselves."),
    ] = 90,
) -> None:
    """Serve until stopped. A restart goes on where it left off."""
    from fedinspect.processes import keep_memory

    keep_memory()  # before gRPC starts its threads

    from fedinspect_gateway import server
    from fedinspect_operator.terminal import log_to_terminal, output

    log_to_terminal()
    settings = server.Settings(home, host, listen, port, grpc_port, timedelta(certificate_days))
    server.run(settings, lambda url: output.print(f"The gateway is ready at {url}"))


@app.command()
def backup(file: Backup, gateway: Gateway = GATEWAY_HOME) -> None:
    """Save all that a running gateway knows, its keys included, in one file."""
    from fedinspect_operator.client import operating

    with operating(gateway) as operator:
        operator.save_backup(file)
    print(f"Wrote {file}. It holds the gateway's keys, so keep it secret.")


@app.command()
def restore(file: Backup, home: Home = GATEWAY_HOME) -> None:
    """Make a new home from a backup."""
    from fedinspect_gateway.backup import restore

    restore(file, home)
    print(
        f"Restored {home}. Run the gateway there with its old --host and ports, and revoke "
        "again whoever was revoked since the backup."
    )
