"""The default detector: a heat map of box centres for each class, and a box at every cell."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedinspect.models.backbone import Features
from fedinspect.models.network import Network, Targets, area, overlap
from fedinspect.task import Task

WIDTH = 64
TYPICAL_SIDE = 32.0  # pixels; what an untrained cell predicts
BOX_WEIGHT = 2.0
PHOTO_WEIGHT = 0.3
SPREAD = 7  # standard deviations of a bell across its box


def convolution(inputs: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, WIDTH, kernel, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(WIDTH),
        nn.ReLU(inplace=True),
    )


class Centers(Network):
    def __init__(self, task: Task, pretrained: bool) -> None:
        super().__init__(task, pretrained)
        self.backbone = Features(task.model, pretrained)
        self.stride = self.backbone.strides[0]
        self.laterals = nn.ModuleList(convolution(inputs, 1) for inputs in self.backbone.channels)
        self.merges = nn.ModuleList(convolution(WIDTH, 3) for _ in range(2))
        self.tower = convolution(WIDTH, 3)
        self.box_head = nn.Conv2d(WIDTH, 4, 1)
        self.class_head = nn.Conv2d(WIDTH, len(task.classes), 1)
        for head, bias in ((self.box_head, 0.0), (self.class_head, -4.5)):
            assert head.bias is not None
            nn.init.normal_(head.weight, std=0.01)
            nn.init.constant_(head.bias, bias)

    def forward(self, images: Tensor) -> Tensor:
        maps = zip(self.laterals, self.backbone(images), strict=True)
        *finer, merged = (lateral(features) for lateral, features in maps)
        for merge, features in zip(self.merges, reversed(finer), strict=True):
            merged = merge(features + functional.interpolate(merged, size=features.shape[2:]))
        merged = self.tower(merged)
        # Half precision is too coarse for box edges.
        with torch.autocast(images.device.type, enabled=False):
            merged = merged.float()
            return torch.cat([self.box_head(merged), self.class_head(merged)], 1)

    def decode(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        heat = outputs[:, 4:]
        peaks = heat == functional.max_pool2d(heat, 3, stride=1, padding=1)
        return self._boxes(outputs), (heat.sigmoid() * peaks).flatten(2).transpose(1, 2)

    def loss(self, outputs: Tensor, targets: Targets) -> Tensor:
        """Each labelled box spreads a bell of height 1 over the cells around its centre.

        The heat map learns the bells by a quality focal loss, and the cells under a bell learn
        its box by generalised IoU.
        """
        logits = outputs[:, 4:].flatten(2)
        bells = self._bells(outputs, targets)
        rows = targets.labels[..., None].expand_as(bells)
        wanted = torch.zeros_like(logits).scatter_reduce(1, rows, bells, "amax")
        errors = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        errors = (errors * (logits.sigmoid() - wanted).square())[:, targets.labelled]
        count = targets.real.sum().clamp(min=len(outputs))

        height, owner = bells.max(1)
        photo, cell = (height > 0.1).nonzero(as_tuple=True)
        box = owner[photo, cell]
        weights = height[photo, cell] / bells.sum(-1)[photo, box]
        misfit = 1 - generalised_iou(self._boxes(outputs)[photo, cell], targets.boxes[photo, box])

        # A verdict rests on the photo's strongest peak, so that one is trained by itself too.
        strongest, shown = logits.amax(-1), wanted.amax(-1)
        photo_error = functional.binary_cross_entropy_with_logits(
            strongest[:, targets.labelled], shown[:, targets.labelled]
        )
        cell_error = (errors.sum() + BOX_WEIGHT * (weights * misfit).sum()) / count
        return cell_error + PHOTO_WEIGHT * photo_error

    def _cells(self, outputs: Tensor) -> Tensor:
        """[cells, 2]: the x and y of each cell, in pixels."""
        rows, columns = (torch.arange(n, device=outputs.device) for n in outputs.shape[2:])
        grid = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
        return (grid.flatten(0, 1) + 0.5) * self.stride

    def _boxes(self, outputs: Tensor) -> Tensor:
        raw = outputs[:, :4].flatten(2).transpose(1, 2)
        sides = raw[..., 2:].clamp(-4, 4).exp() * TYPICAL_SIDE
        centres = self._cells(outputs) + raw[..., :2] * sides / 4
        return torch.cat([centres - sides / 2, centres + sides / 2], -1)

    def _bells(self, outputs: Tensor, targets: Targets) -> Tensor:
        """[photos, boxes, cells]. A bell's width is capped, or large boxes would drown small."""
        low, high = targets.boxes[:, :, None, :2], targets.boxes[:, :, None, 2:]
        spread = ((high - low) / SPREAD).clamp(0.4 * self.stride, 2.0 * self.stride)
        distance = ((self._cells(outputs) - (low + high) / 2) / spread).square().sum(-1)
        distance = (distance - distance.amin(-1, keepdim=True)).clamp(max=40)
        return torch.exp(-distance / 2) * targets.real[..., None]


def generalised_iou(first: Tensor, second: Tensor) -> Tensor:
    shared, union = overlap(first, second)
    low = torch.minimum(first[..., :2], second[..., :2])
    hull = area(low, torch.maximum(first[..., 2:], second[..., 2:])) + 1e-6
    return shared / union - (hull - union) / hull
