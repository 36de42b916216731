"""Running an exported model over a folder of photos."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedinspect.errors import InputError
from fedinspect.hazards import VERDICTS
from fedinspect.models.runtime import ADVICE, Detector
from fedinspect.photos.drawing import Mark, annotated
from fedinspect.photos.files import find_photos, is_photo
from fedinspect.photos.pixels import UnreadablePhoto, load_upright
from fedinspect.photos.records import Skipped

BATCH = 256

# A photo cannot show a leak, so nothing is ever called safe.
VERDICT_WORDS = {
    "hazardous": "HAZARD",
    "normal": "no listed hazard seen",
    "irrelevant": "nothing to inspect",
}
ADVICE_WORDS = {
    "too_dark": "too dark",
    "blurred": "blurred",
    "companion_out_of_frame": "step back, the missing part may be out of frame",
}


@dataclass(frozen=True)
class Detection:
    name: str
    xyxy: list[float]
    score: float


@dataclass(frozen=True)
class Finding:
    hazard: str
    severity: str
    boxes: list[int]  # indices into the photo's boxes


@dataclass(frozen=True)
class Inspected:
    file: str
    width: int
    height: int
    verdict: str
    boxes: list[Detection]
    findings: list[Finding]
    retake: list[str]

    def in_words(self) -> str:
        hazards = ", ".join(f"{finding.hazard} ({finding.severity})" for finding in self.findings)
        return VERDICT_WORDS[self.verdict] + (f": {hazards}" if hazards else "")


def load_detector(model: Path) -> Detector:
    try:
        return Detector(model.read_bytes())
    except InputError as error:
        raise InputError(f"cannot use {model}: {error}") from None


def inspect_folder(
    detector: Detector,
    folder: Path,
    drawings: Path | None = None,
    progress: Callable[[float], None] = lambda done: None,
) -> tuple[list[Inspected], list[Skipped]]:
    """`folder` may also be one photo. With `drawings`, save each photo there with its boxes."""
    if is_photo(folder.name) and folder.is_file():
        folder, files = folder.parent, [folder.name]
    else:
        files = find_photos(folder)
    if drawings and drawings.resolve().is_relative_to(folder.resolve()) and len(files) > 1:
        raise InputError(f"the drawings would be inspected next time: put them outside {folder}")

    def inspect(file: str) -> Inspected | Skipped:
        try:
            return _inspect(detector, folder, file, drawings)
        except UnreadablePhoto as error:
            return Skipped(file, str(error))

    results: list[Inspected | Skipped] = []
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for start in range(0, len(files), BATCH):
            for result in pool.map(inspect, files[start : start + BATCH]):
                results.append(result)
                progress(len(results) / len(files))
    skipped = [result for result in results if isinstance(result, Skipped)]
    return [result for result in results if isinstance(result, Inspected)], skipped


def _inspect(detector: Detector, folder: Path, file: str, drawings: Path | None) -> Inspected:
    description = detector.description
    image, size = load_upright(folder / file, description.input_size)
    outputs = detector(image, size)
    kept = outputs.kept[0]
    found = zip(
        outputs.labels[0, kept], outputs.boxes[0, kept], outputs.scores[0, kept], strict=True
    )
    boxes = [
        Detection(
            description.classes[label], [round(x, 1) for x in xyxy.tolist()], round(float(score), 4)
        )
        for label, xyxy, score in found
    ]
    findings = [
        Finding(hazard.name, hazard.severity, np.flatnonzero(at_fault[kept]).tolist())
        for hazard, at_fault in zip(description.hazards, outputs.findings[0], strict=True)
        if at_fault.any()
    ]
    retake = [advice for advice, applies in zip(ADVICE, outputs.advice[0], strict=True) if applies]
    result = Inspected(file, *size, VERDICTS[outputs.verdict[0]], boxes, findings, retake)
    if drawings:
        marks = [
            Mark(description.classes.index(box.name), f"{box.name} {box.score:.2f}", box.xyxy)
            for box in boxes
        ]
        target = drawings / f"{file}.boxes.jpg"
        target.parent.mkdir(parents=True, exist_ok=True)
        annotated(image, size[0], marks, result.in_words()).save(target, quality=90)
    return result
