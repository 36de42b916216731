"""`fedinspect contributions`, `rescore` and `settle`"""

from typing import Annotated

from typer import Option, Typer

from fedinspect_operator.commands.options import GATEWAY_HOME, Gateway, Json, TaskName

app = Typer()


@app.command()
def contributions(task: TaskName, gateway: Gateway = GATEWAY_HOME, as_json: Json = False) -> None:
    """Each company's value and share, and each round's best coalition."""
    from fedinspect_operator.accounts import print_contributions, print_rounds
    from fedinspect_operator.client import operating
    from fedinspect_operator.terminal import print_json

    with operating(gateway) as operator:
        earned = operator.contributions(task)
    if as_json:
        print_json(earned)
    else:
        print_rounds(earned)
        print_contributions(earned)


@app.command()
def rescore(
    task: TaskName,
    validation: Annotated[int, Option(metavar="VERSION", help="From `validation list`.")] = 1,
    method: Annotated[str | None, Option(help="interpolation, mr, tmr, gtg or wt.")] = None,
    utility: Annotated[str | None, Option(help="ranking, macro_f1, f1 or value.")] = None,
    budget: Annotated[int | None, Option(help="Coalitions to evaluate in a round.")] = None,
    tolerance: Annotated[float | None, Option(help="Spend until shares are this close.")] = None,
    gateway: Gateway = GATEWAY_HOME,
    as_json: Json = False,
) -> None:
    """Score a finished task again from its stored updates. This is advice, and changes no pay."""
    from fedinspect.task import Scoring
    from fedinspect_gateway.schemas import Terms
    from fedinspect_operator.accounts import follow_advice, print_advice
    from fedinspect_operator.client import operating
    from fedinspect_operator.terminal import print_json

    with operating(gateway) as operator:
        signed = operator.contract(task).task
        if method not in (None, signed.scoring.method):  # the other settings were for that one
            signed = signed.scored_by(Scoring(utility=signed.scoring.utility))
        asked = signed.changed(
            "scoring", method=method, utility=utility, budget=budget, tolerance=tolerance
        )
        terms = Terms(validation=validation, scoring=asked.scoring)
        advice, paid = follow_advice(operator.rescore(task, terms)), operator.contributions(task)
    if as_json:
        print_json(advice)
    else:
        print_advice(advice, paid)


@app.command()
def settle(
    task: TaskName,
    close: Annotated[bool, Option("--close", help="Enter the payouts in the ledger.")] = False,
    gateway: Gateway = GATEWAY_HOME,
    as_json: Json = False,
) -> None:
    """Divide the revenue since the last settlement. A preview, unless --close is given."""
    from fedinspect_operator.accounts import print_contributions, print_revenue
    from fedinspect_operator.client import operating
    from fedinspect_operator.terminal import print_json

    with operating(gateway) as operator:
        earned, settlement = operator.contributions(task), operator.settle(task, close)
    if as_json:
        print_json(settlement)
    else:
        print_contributions(earned, settlement)
        print_revenue(settlement)
        print("The period is closed." if close else "This is a preview: --close enters it.")
