"""Shapley values: what each company adds to a coalition, averaged over all orders of joining.

This package needs NumPy alone.
"""

from fedinspect.shapley.game import Estimate, shares_of
from fedinspect.shapley.interpolation import estimate
from fedinspect.shapley.plans import exact_values

__all__ = ["Estimate", "estimate", "exact_values", "shares_of"]
