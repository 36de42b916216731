"""Filling a task's ONNX template with one model's numbers."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import numpy_helper

from fedinspect.models.runtime import METADATA_KEY, Description
from fedinspect.task import Task
from fedinspect.tensors import Tensors

PREFIX = "network."


def fill(template: bytes, task: Task, weights: Tensors, thresholds: Sequence[float]) -> bytes:
    """A complete ONNX file. Weights that are not given stay as the template has them."""
    model = onnx.load_from_string(template)
    put_weights(model, weights)
    put_weights(model, {"thresholds": np.array(thresholds, np.float32)}, prefix="")
    description = Description.of(task, thresholds)
    onnx.helper.set_model_props(model, {METADATA_KEY: description.model_dump_json()})
    return model.SerializeToString()


def put_weights(model: onnx.ModelProto, weights: Tensors, prefix: str = PREFIX) -> None:
    names = {prefix + name: name for name in weights}
    for tensor in model.graph.initializer:
        if tensor.name in names:
            tensor.CopyFrom(numpy_helper.from_array(weights[names[tensor.name]], tensor.name))
