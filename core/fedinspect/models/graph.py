"""The ONNX graph: network, decoding, thresholds, hazard rules and advice, as tensor operations.

It is traced once, when a task is published, with every weight left as a named tensor. Each model
after that, a coalition's or a release, is this template with other numbers in it. So validation
runs the very graph that inspectors get.
"""

import logging
import warnings
from collections.abc import Container

import onnx
import torch
from torch import Tensor, nn

from fedinspect.errors import InputError
from fedinspect.hazards import Scene, companion_out_of_frame, judge
from fedinspect.models.network import Network, overlap
from fedinspect.models.runtime import INPUTS, OUTPUTS
from fedinspect.task import Task

CANDIDATES = 200
MAX_BOXES = 100
SAME_OBJECT_IOU = 0.5

# Too dark: hardly a pixel is brighter than this.
DARK_LEVEL = 50 / 255
BRIGHT_SHARE = 0.02
# Blurred: even the crispest edge changes little between neighbours, against its whole step.
MIN_SHARPNESS = 0.22


class Inspection(nn.Module):
    thresholds: Tensor

    def __init__(self, task: Task, network: Network) -> None:
        super().__init__()
        self.task = task
        self.network = network
        self.register_buffer("thresholds", torch.zeros(len(task.classes)))

    def forward(self, image: Tensor, size: Tensor) -> tuple[Tensor, ...]:
        pixels = image.permute(0, 3, 1, 2).float() / 255
        scale = size.max() / self.task.model.input_size
        boxes, scores = self.network.decode(self.network(pixels))
        boxes = torch.minimum((boxes * scale).clamp(min=0), size.repeat(1, 2))
        boxes, scores, labels = best_boxes(boxes[0], scores[0])
        kept = scores > self.thresholds[labels]
        if self.task.kind == "classification":
            kept = kept & (torch.arange(len(kept)) == 0)
        scene = Scene(boxes[None], labels[None], kept[None])
        judged = judge(self.task, scene, torch)
        dark, blurred = photo_faults(pixels, size[0] / scale)
        cut = companion_out_of_frame(self.task, scene, judged.findings, size, torch)[0]
        advice = torch.stack([dark, blurred, cut])[None]
        found = (scene.boxes, scores[None], scene.labels, scene.kept)
        return (*found, judged.verdicts, judged.findings, advice)


def best_boxes(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The most confident boxes, less those that repeat a better one of their class."""
    classes = scores.shape[1]
    # A box that lay wholly in the padding has no area left.
    scores = (scores * (boxes[:, 2:] > boxes[:, :2]).all(1, keepdim=True)).flatten()
    scores, index = scores.topk(min(CANDIDATES, len(scores)))
    boxes, labels = boxes[index // classes], index % classes
    shared, union = overlap(boxes[:, None], boxes[None])
    rank = torch.arange(len(scores))
    rivals = (rank[:, None] < rank) & (labels[:, None] == labels)
    repeats = (rivals & (shared > SAME_OBJECT_IOU * union)).any(0)
    scores, index = (scores * ~repeats).topk(min(MAX_BOXES, len(scores)))
    return boxes[index], scores, labels[index]


def photo_faults(pixels: Tensor, extent: Tensor) -> tuple[Tensor, Tensor]:
    """Whether the photo, which fills `extent` of the padded input, is too dark, and blurred."""
    grey = pixels.mean(1)[0]
    index = torch.arange(len(grey))
    inside = (index[:, None] < extent[1] - 1) & (index < extent[0] - 1)
    dark = (inside & (grey > DARK_LEVEL)).sum() < BRIGHT_SHARE * inside.sum()

    def steepest(reach: int) -> Tensor:
        down = (grey[reach:] - grey[:-reach]).abs() * inside[reach:]
        across = (grey[:, reach:] - grey[:, :-reach]).abs() * inside[:, reach:]
        return torch.stack([down.amax(0).square().mean(), across.amax(1).square().mean()]).sqrt()

    # The worse direction decides, since a shaken camera smears along one.
    sharpness = (steepest(1) / (steepest(8) + 1e-6)).min()
    return dark, ~dark & (sharpness < MIN_SHARPNESS)


def trace(task: Task, network: Network) -> bytes:
    """The template, with this network's weights and thresholds of zero."""
    side = task.model.input_size
    example = torch.zeros(1, side, side, 3, dtype=torch.uint8), torch.full((1, 2), float(side))
    for talkative in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(talkative).setLevel(logging.ERROR)
    inspection = Inspection(task, network).eval()
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                inspection,
                example,
                input_names=INPUTS,
                output_names=OUTPUTS,
                opset_version=18,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(f"this task's model cannot be exported to ONNX: {cause}") from error
    assert program is not None
    _simplify(program, inspection.state_dict().keys())
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    # The exporter's notes hold source paths of this machine.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
    graph.ClearField("value_info")
    return model.SerializeToString()


def _simplify(program: torch.onnx.ONNXProgram, replaceable: Container[str]) -> None:
    """Fold the exporter's scaffolding, which keeps onnxruntime from fusing layers.

    The weights pose as unknown inputs meanwhile. Otherwise they would be folded into each other,
    and a bias that starts at zero would be dropped.
    """
    graph = program.model.graph
    weights = {v: v.const_value for name, v in graph.initializers.items() if name in replaceable}
    for value in weights:
        del graph.initializers[str(value.name)]
        value.const_value = None
        graph.inputs.append(value)
    program.optimize()
    del graph.inputs[len(INPUTS) :]
    for value, numbers in weights.items():
        value.const_value = numbers
        graph.register_initializer(value)
