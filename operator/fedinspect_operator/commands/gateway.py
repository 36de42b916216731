"""`fedinspect gateway`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from fedinspect_operator.commands.options import GATEWAY_HOME, group

app = group("Run the operator's service.")


@app.command()
def run(
    home: Annotated[
        Path, Option(envvar="FEDINSPECT_GATEWAY", help="Where its keys, database and models live.")
    ] = GATEWAY_HOME,
    host: Annotated[
        str, Option(help="The name or address that members dial. Any but loopback opens the ports.")
    ] = "127.0.0.1",
    listen: Annotated[str | None, Option(help="Listen on this address only.")] = None,
    port: Annotated[int, Option(min=0, max=65535, help="HTTPS: API, MQTT and metrics.")] = 8443,
    grpc_port: Annotated[int, Option(min=0, max=65535, help="gRPC, for agents.")] = 8444,
) -> None:
    """Serve until stopped. A restart goes on where it left off."""
    from fedinspect_gateway import server
    from fedinspect_operator.terminal import log_to_terminal, output

    log_to_terminal()
    settings = server.Settings(home, host, listen, port, grpc_port)
    server.run(settings, lambda url: output.print(f"The gateway is ready at {url}"))
