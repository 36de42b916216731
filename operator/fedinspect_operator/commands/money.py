"""`fedinspect contributions` and `fedinspect settle`"""

from typing import Annotated

from typer import Option, Typer

from fedinspect_operator.commands.options import GATEWAY_HOME, Gateway, Json, TaskName

app = Typer()


@app.command()
def contributions(task: TaskName, gateway: Gateway = GATEWAY_HOME, as_json: Json = False) -> None:
    """Each company's Shapley value and share."""
    from fedinspect_operator.client import operating
    from fedinspect_operator.reports import print_contributions
    from fedinspect_operator.terminal import print_json

    with operating(gateway) as operator:
        earned = operator.contributions(task)
    (print_json if as_json else print_contributions)(earned)


@app.command()
def settle(
    task: TaskName,
    close: Annotated[bool, Option("--close", help="Enter the payouts in the ledger.")] = False,
    gateway: Gateway = GATEWAY_HOME,
    as_json: Json = False,
) -> None:
    """Divide the revenue since the last settlement. A preview, unless --close is given."""
    from fedinspect_operator.client import operating
    from fedinspect_operator.reports import print_contributions, print_revenue
    from fedinspect_operator.terminal import print_json

    with operating(gateway) as operator:
        earned, settlement = operator.contributions(task), operator.settle(task, close)
    if as_json:
        print_json(settlement)
    else:
        print_contributions(earned, settlement)
        print_revenue(settlement)
        print("The period is closed." if close else "This is a preview: --close enters it.")
