from hypothesis import given
from hypothesis import strategies as st

from fedinspect.pricing import Division, divide, price_of
from fedinspect.task import Prices

shares = st.dictionaries(st.sampled_from("abcde"), st.just(0.0) | st.floats(1e-9, 1), min_size=1)


def test_default_prices():
    outcomes = ("correct", "false_alarm", "missed_hazard")
    assert [price_of(outcome, Prices()) for outcome in outcomes] == [12, -3, -48]


def test_a_loss_waits_for_the_next_period():
    assert divide(-40, {"a": 1.0}, Prices()) == Division(0, {"a": 0}, -40)


@given(st.integers(-(10**15), 10**15), shares, st.integers(0, 100))
def test_no_unit_is_made_or_lost(revenue, shares, percent):
    division = divide(revenue, shares, Prices(operator_percent=percent))
    pool = sum(division.payouts.values())
    assert division.operator_fee + pool + division.carried_forward == revenue
    for name, payout in division.payouts.items():
        fair = pool * shares[name] / sum(shares.values()) if shares[name] else 0
        assert abs(payout - fair) < 1.5 if shares[name] else payout == 0
