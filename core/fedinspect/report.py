"""What is known of a released model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Report:
    """How a release did on the validation set, which also chose its thresholds."""

    thresholds: dict[str, float]
    accuracy: float
    macro_f1: float
    hazard_recall: float | None = None
    false_alarm_rate: float | None = None
