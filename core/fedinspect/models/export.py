"""Filling a task's ONNX template with one model's numbers."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import numpy_helper

from fedinspect.models.runtime import METADATA_KEY, Description
from fedinspect.task import Task
from fedinspect.tensors import Tensors


def fill(template: bytes, task: Task, weights: Tensors, thresholds: Sequence[float]) -> bytes:
    """A complete ONNX file. Weights that are not given stay as the template has them."""
    model = onnx.load_from_string(template)
    numbers = {f"network.{name}": array for name, array in weights.items()}
    numbers["thresholds"] = np.array(thresholds, np.float32)
    for tensor in model.graph.initializer:
        if tensor.name in numbers:
            tensor.CopyFrom(numpy_helper.from_array(numbers[tensor.name], tensor.name))
    description = Description.of(task, thresholds)
    onnx.helper.set_model_props(model, {METADATA_KEY: description.model_dump_json()})
    return model.SerializeToString()
