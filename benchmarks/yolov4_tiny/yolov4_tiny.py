"""YOLOv4-tiny (Wang, Bochkovskiy and Liao, "Scaled-YOLOv4", 2021), from its published description.

Three cross-stage partial blocks, and two heads of three anchors at strides 32 and 16. It has no
pretrained weights here, so it learns from nothing.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedinspect.models.network import Network, Targets, overlap
from fedinspect.task import Task

# Width and height in pixels at an input of 416, for each stride.
ANCHORS = {32: ((81, 82), (135, 169), (344, 319)), 16: ((10, 14), (23, 27), (37, 58))}
IGNORE_IOU = 0.7
CENTRE_SCALE = 1.05


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.LeakyReLU(0.1, inplace=True),
    )


class PartialBlock(nn.Module):
    """Half of the channels go through two more layers, and are then merged with all of them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.entry = convolution(width, width)
        self.first, self.second = (convolution(width // 2, width // 2) for _ in range(2))
        self.merge = convolution(width, width, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        whole = self.entry(features)
        first = self.first(whole.chunk(2, 1)[1])
        merged = self.merge(torch.cat([self.second(first), first], 1))
        return functional.max_pool2d(torch.cat([whole, merged], 1), 2), merged


class YoloV4Tiny(Network):
    def __init__(self, task: Task, pretrained: bool) -> None:
        super().__init__(task, pretrained)
        self.anchor_scale = task.model.input_size / 416
        self.stem = nn.Sequential(convolution(3, 32, stride=2), convolution(32, 64, stride=2))
        self.blocks = nn.ModuleList(map(PartialBlock, (64, 128, 256)))
        self.neck = nn.Sequential(convolution(512, 512), convolution(512, 256, 1))
        self.lateral = convolution(256, 128, 1)
        self.towers = nn.ModuleList([convolution(256, 512), convolution(384, 256)])
        # Rows run over box, objectness and classes, then anchors, so added classes come last.
        rows = 3 * (5 + len(task.classes))
        self.heads = nn.ModuleList(nn.Conv2d(width, rows, 1) for width in (512, 256))
        for head in self.heads:
            nn.init.constant_(head.get_parameter("bias")[12:15], -5.0)

    def forward(self, images: Tensor) -> Tensor:
        """[photos, candidates, 5 + classes + 5]: raw outputs, then each one's cell and anchor."""
        features = self.stem(images)
        for block in self.blocks:
            features, merged = block(features)
        coarse = self.neck(features)
        fine = torch.cat([functional.interpolate(self.lateral(coarse), scale_factor=2), merged], 1)
        levels = zip(self.heads, self.towers, (coarse, fine), ANCHORS, strict=True)
        return torch.cat([self._rows(head(tower(x)).float(), s) for head, tower, x, s in levels], 1)

    def _rows(self, raw: Tensor, stride: int) -> Tensor:
        photos, _, height, width = raw.shape
        raw = raw.reshape(photos, -1, 3, height, width).permute(0, 2, 3, 4, 1)
        columns, rows = (torch.arange(n, device=raw.device).float() for n in (width, height))
        cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
        anchors = raw.new_tensor(ANCHORS[stride])[:, None, None] * self.anchor_scale
        priors = [
            part.expand(*raw.shape[:4], -1) for part in (cells, raw.new_tensor([stride]), anchors)
        ]
        return torch.cat([raw, *priors], -1).flatten(1, 3)

    def decode(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        cells, strides, anchors = outputs[..., -5:].split([2, 1, 2], -1)
        centres = (cells + 0.5 + CENTRE_SCALE * (outputs[..., :2].sigmoid() - 0.5)) * strides
        sides = outputs[..., 2:4].clamp(max=4).exp() * anchors
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], -1)
        return boxes, outputs[..., 4:5].sigmoid() * outputs[..., 5:-5].sigmoid()

    def loss(self, outputs: Tensor, targets: Targets) -> Tensor:
        """Each box belongs to the anchor of the most similar shape, in the cell of its centre."""
        boxes, _ = self.decode(outputs)
        cells, strides, anchors = outputs[0, :, -5:].detach().split([2, 1, 2], -1)
        photo, slot = targets.real.nonzero(as_tuple=True)
        truth = targets.boxes[photo, slot]
        centres, sides = (truth[:, :2] + truth[:, 2:]) / 2, truth[:, 2:] - truth[:, :2]
        shared = torch.minimum(sides[:, None], anchors).prod(-1)
        likeness = shared / (sides.prod(-1)[:, None] + anchors.prod(-1) - shared)
        owner = (likeness * ((centres[:, None] / strides).floor() == cells).all(-1)).argmax(1)

        shared, union = overlap(boxes.detach()[:, :, None], targets.boxes[:, None])
        counted = ((shared / union) * targets.real[:, None]).amax(-1) < IGNORE_IOU
        present = torch.zeros_like(outputs[..., 4])
        present[photo, owner], counted[photo, owner] = 1, True
        classes = functional.one_hot(targets.labels[photo, slot], len(targets.labelled)).float()
        logits = outputs[photo, owner, 5:-5]
        errors = (
            summed_error(outputs[..., 4][counted], present[counted])
            + summed_error(logits[:, targets.labelled], classes[:, targets.labelled])
            + (1 - complete_iou(boxes[photo, owner], truth)).sum()
        )
        return errors / len(outputs)


def summed_error(logits: Tensor, wanted: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")


def complete_iou(found: Tensor, truth: Tensor) -> Tensor:
    """IoU, less the distance between the centres and the difference in shape."""
    shared, union = overlap(found, truth)
    iou = shared / union
    hull = torch.maximum(found[:, 2:], truth[:, 2:]) - torch.minimum(found[:, :2], truth[:, :2])
    offset = (found[:, :2] + found[:, 2:] - truth[:, :2] - truth[:, 2:]) / 2
    first, second = (torch.atan2(b[:, 2] - b[:, 0], b[:, 3] - b[:, 1]) for b in (found, truth))
    shape = (2 / math.pi * (first - second)).square()
    weight = (shape / (1 - iou + shape + 1e-6)).detach()
    return iou - offset.square().sum(-1) / (hull.square().sum(-1) + 1e-6) - weight * shape
