"""How an exported ONNX file does on a labelled folder."""

import io
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from fedinspect.hazards import HAZARDOUS
from fedinspect.metrics import expected_cost, macro_f1
from fedinspect.models.runtime import Detector, Outputs
from fedinspect.photos.collection import read_collection
from fedinspect.photos.pixels import load_upright
from fedinspect.photos.records import Photo
from fedinspect.task import Task
from fedinspect.validation import categories_of


def grade(model: bytes, task: Task, *folders: Path) -> dict:
    """Verdicts are the file's own, at the thresholds that it carries."""
    detector = Detector(model)
    found = {
        photo.digest: (photo, folder / photo.file)
        for folder in folders
        for photo in read_collection(folder, task).photos
    }
    photos, side = [photo for photo, _ in found.values()], detector.description.input_size
    outputs = Outputs.join([detector(*load_upright(path, side)) for _, path in found.values()])
    truth = np.array(categories_of(task, photos))
    hazards, alarms = truth == HAZARDOUS, outputs.verdict == HAZARDOUS
    return {
        "accuracy": float(np.mean(outputs.verdict == truth)),
        "macro_f1": macro_f1(truth, outputs.verdict),
        "recall": float(alarms[hazards].mean()),
        "false_alarm_rate": float(alarms[~hazards].mean()),
        "field_cost": expected_cost(task.field, hazards, alarms),
        "ap50": coco_ap50(task, photos, outputs),
    }


def coco_ap50(task: Task, photos: list[Photo], outputs: Outputs) -> float:
    def row(image: int, label: int, xyxy: tuple[float, ...]) -> dict:
        left, top, right, bottom = map(float, xyxy)
        box = [left, top, right - left, bottom - top]
        return {"image_id": image, "category_id": int(label), "bbox": box, "area": box[2] * box[3]}

    drawn = [row(i, box.label, box.xyxy) for i, photo in enumerate(photos) for box in photo.boxes]
    found = [
        row(int(i), outputs.labels[i, j], outputs.boxes[i, j])
        | {"score": float(outputs.scores[i, j])}
        for i, j in np.argwhere(outputs.scores > 0)
    ]
    with redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [{"id": index} for index in range(len(photos))],
            "categories": [{"id": label} for label in range(len(task.classes))],
            "annotations": [each | {"id": n, "iscrowd": 0} for n, each in enumerate(drawn, 1)],
        }
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return float(evaluation.stats[1])
