"""Whether a validation set is good enough to pay by."""

from dataclasses import dataclass

from fedinspect.hazards import HAZARDOUS, labelled_verdicts
from fedinspect.photos.records import Parts
from fedinspect.task import Task

FEW_SCORING, FEW_HELD_OUT, FEW_EXAMPLES = 100, 30, 10


@dataclass(frozen=True)
class Survey:
    scoring: int
    held_out: int
    hazards: dict[str, int]  # the scoring photos that show each
    look_alikes: tuple[tuple[str, str], ...]  # by their SHA-256
    warnings: list[str]


def survey(task: Task, parts: Parts) -> Survey:
    photos, warnings = parts.scoring, []
    for part, least, purpose in (
        (photos, FEW_SCORING, "set pay"),
        (parts.held_out, FEW_HELD_OUT, "are held out"),
    ):
        if len(part) < least:
            warnings.append(f"it is too small: {len(part)} photos {purpose}, and {least} should")
    hazards = {}
    for hazard in task.hazards:
        alone = task.model_copy(update={"hazards": (hazard,)})
        verdicts = labelled_verdicts(alone, photos, [True] * len(task.classes))
        count = hazards[hazard.name] = verdicts.count(HAZARDOUS)
        if count < FEW_EXAMPLES:
            lack = f"has few photos ({count}) of" if count else "lacks"
            warnings.append(f"the part that sets pay {lack} the hazard {hazard.name}")
    shown = {box.label for photo in photos for box in photo.boxes}
    if missing := [name for label, name in enumerate(task.classes) if label not in shown]:
        warnings.append(f"the part that sets pay lacks these classes: {', '.join(missing)}")
    if parts.copies:
        warnings.append(f"it holds exact duplicates ({parts.copies}), which count once")
    if parts.look_alikes:
        warnings.append(f"it holds near-duplicates ({len(parts.look_alikes)}), which count twice")
    return Survey(len(photos), len(parts.held_out), hazards, parts.look_alikes, warnings)
