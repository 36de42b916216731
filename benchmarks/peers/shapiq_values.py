"""shapiq's estimators of the Shapley value, on tables of utilities. It needs Python 3.12.

Standard input holds {"tables", "budget", "seed"}. The output holds each estimator's values for
each table, or why it gave none.
"""

import json
import sys
import time
import warnings

import numpy as np
from shapiq.approximator import SV_APPROXIMATORS

# ProxySPEX's search for settings takes 20 seconds a table, and leaves it far behind the best.
OPTIONS = {
    "ShaplEIG": {"show_progress": False},
    "RegressionMSR": {"index": "SV"},
    "ProxySPEX": {"index": "SV", "max_order": 1, "hpo": False},
}


def values_by(kind: type, table: np.ndarray, budget: int, seed: int) -> list[float]:
    count = len(table).bit_length() - 1
    options = OPTIONS.get(kind.__name__, {})

    def game(members: np.ndarray) -> np.ndarray:
        return table[np.atleast_2d(members).astype(int) @ (1 << np.arange(count))] - table[0]

    # Its budget counts the empty coalition, and ours does not.
    found = kind(n=count, random_state=seed, **options).approximate(budget + 1, game)
    return [float(found[(company,)]) for company in range(count)]


def main() -> None:
    warnings.simplefilter("ignore")
    asked, results = json.load(sys.stdin), {}
    for kind in SV_APPROXIMATORS:
        began = time.process_time()
        try:
            values = [
                values_by(kind, np.array(table), asked["budget"], asked["seed"] + number)
                for number, table in enumerate(asked["tables"])
            ]
            results[kind.__name__] = {"values": values, "seconds": time.process_time() - began}
        except Exception as error:
            results[kind.__name__] = {"failure": f"{type(error).__name__}: {error}"[:200]}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
