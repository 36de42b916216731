"""All that a gateway remembers of one task's training. Blobs are named by their digests."""

from dataclasses import dataclass, field

from fedinspect.report import Report


@dataclass(frozen=True)
class Model:
    weights: str  # those that training changes
    velocity: str | None = None  # the server optimiser's state


@dataclass(frozen=True)
class Update:
    blob: str
    weight: int


@dataclass(frozen=True)
class Setback:
    """The aggregate of all a round's updates was far worse than it should be."""

    quality: float
    culprit: str | None  # the company without whose update it is sound
    adopted: bool  # whether the others' aggregate went on


@dataclass(frozen=True)
class Round:
    number: int
    base: Model
    opened: float
    deadline: float
    updates: dict[str, Update] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)
    closed: bool = False
    late: tuple[str, ...] = ()  # members that had not answered when it closed
    result: Model | None = None
    quality: float | None = None
    setback: Setback | None = None
    set_aside: bool = False  # it changed nothing, and pays nobody
    # Of coalitions 1 to 2^n - 1, over the sorted companies. The empty one is the round before.
    utilities: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Start:
    """The model before round 1. A load test has no template, and measures nothing."""

    model: Model
    frozen: str | None = None  # the weights that never change
    template: str | None = None
    utility: float = 0.0
    quality: float = 0.0


@dataclass(frozen=True)
class Release:
    blob: str
    sha256: str  # how devices name it, since browsers have that hash built in
    report: Report


@dataclass(frozen=True)
class State:
    start: Start
    expected: tuple[str, ...]
    joining_deadline: float
    inherited: dict[str, float] = field(default_factory=dict)  # values from the task continued
    members: dict[str, int] = field(default_factory=dict)  # and their weights
    rounds: tuple[Round, ...] = ()
    chosen: int | None = None  # the round to release, once training has ended
    release: Release | None = None
    cancelled: bool = False
    ended: float | None = None  # when the last job was done, or the task cancelled
    expired: bool = False  # the dispute window has passed
    purged: bool = False

    @property
    def training_is_over(self) -> bool:
        return self.cancelled or self.chosen is not None

    @property
    def open_round(self) -> Round | None:
        is_open = self.rounds and not self.rounds[-1].closed and not self.training_is_over
        return self.rounds[-1] if is_open else None

    @property
    def finished(self) -> bool:
        return self.ended is not None and not self.cancelled

    def awaits(self, company: str) -> Round | None:
        current = self.open_round
        owes = current and company in self.members and company not in current.updates
        return current if owes else None

    def quality_before(self, number: int) -> float:
        return self.start.quality if number == 1 else self.rounds[number - 2].quality or 0.0

    @property
    def final(self) -> str | None:
        """The weights of the chosen round."""
        result = self.rounds[self.chosen - 1].result if self.chosen else None
        return result.weights if result else None
