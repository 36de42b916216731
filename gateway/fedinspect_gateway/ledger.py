"""Money: what model users owe, and settling it. All amounts are minor units."""

import time
from collections import Counter

import sqlalchemy as sql

from fedinspect.errors import InputError
from fedinspect.pricing import divide
from fedinspect.task import Task
from fedinspect_gateway.contributions import Contributions
from fedinspect_gateway.database import ledger
from fedinspect_gateway.schemas import Settlement

# Each task has these accounts, one `user:NAME` for each model user and one `company:NAME` for
# each company paid.
REVENUE, OPERATOR = "revenue", "operator"


def post(
    connection: sql.Connection, task: str, debit: str, credit: str, amount: int, memo: str
) -> None:
    if amount < 0:
        debit, credit, amount = credit, debit, -amount
    if amount:
        entry = {"debit": debit, "credit": credit, "amount": amount, "memo": memo}
        connection.execute(ledger.insert(), entry | {"task": task, "time": time.time()})


def charge(connection: sql.Connection, task: str, user: str, amount: int, memo: str) -> None:
    post(connection, task, f"user:{user}", REVENUE, amount, memo)


def balances(connection: sql.Connection, task: str) -> Counter[str]:
    """Credits less debits, for each account."""
    pair = ledger.c.debit, ledger.c.credit
    query = sql.select(*pair, sql.func.sum(ledger.c.amount)).where(ledger.c.task == task)
    totals: Counter[str] = Counter()
    for debit, credit, amount in connection.execute(query.group_by(*pair)):
        totals[debit] -= amount
        totals[credit] += amount
    return totals


def paid_to(database: sql.Engine, task: str, company: str) -> int:
    with database.connect() as connection:
        return balances(connection, task)[f"company:{company}"]


def settle(
    database: sql.Engine, task: Task, contributions: Contributions, close: bool
) -> Settlement:
    """Divide the revenue since the last settlement. Without `close`, only say what that gives."""
    if not contributions.final:
        raise InputError(f"{task.name} has not finished, so there are no shares to pay by")
    shares = {name: each.share for name, each in contributions.companies.items()}
    with database.begin() as connection:
        revenue = balances(connection, task.name)[REVENUE]
        division = divide(revenue, shares, task.prices)
        if close:
            post(connection, task.name, REVENUE, OPERATOR, division.operator_fee, "settlement")
            for name, payout in division.payouts.items():
                post(connection, task.name, REVENUE, f"company:{name}", payout, "settlement")
        accounts = [
            (*key.partition(":"), sum_) for key, sum_ in balances(connection, task.name).items()
        ]
    return Settlement(
        currency=task.prices.currency,
        closed=close,
        revenue=revenue,
        operator_fee=division.operator_fee,
        payouts=division.payouts,
        carried_forward=division.carried_forward,
        charged={name: -total for kind, _, name, total in accounts if kind == "user"},
        paid={name: total for kind, _, name, total in accounts if kind == "company"},
    )
