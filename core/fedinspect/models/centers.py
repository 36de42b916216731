"""The default detector: a heat map of box centres for each class, and a box at every cell."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedinspect.models.backbone import Features
from fedinspect.models.network import Network, Targets, area, overlap
from fedinspect.task import Task

WIDTH = 64
TYPICAL_SIDE = 4  # cells; what an untrained one predicts
BOX_WEIGHT = 2.0
PHOTO_WEIGHT = 0.3
SPREAD = 7  # standard deviations of a bell across its box
# The box sizes, in pixels, that the fine and the coarse map answer for. They overlap, so that no
# box falls between the two.
FINE_SIZES, COARSE_SIZES = (0.0, 128.0), (64.0, 1e6)

# A cell's row: its x, y, stride and range of sizes; its box; then logits, and which are peaks.
PLACE, BOX, CLASSES = slice(0, 5), slice(5, 9), slice(9, None)


def convolution(inputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, WIDTH, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(WIDTH),
        nn.ReLU(inplace=True),
    )


class Centers(Network):
    def __init__(self, task: Task, pretrained: bool) -> None:
        super().__init__(task, pretrained)
        self.backbone = Features(task.model, pretrained)
        self.laterals = nn.ModuleList(convolution(inputs, 1) for inputs in self.backbone.channels)
        self.merges = nn.ModuleList(convolution(WIDTH, 3) for _ in range(2))
        self.tower = convolution(WIDTH, 3)
        self.coarse_tower = nn.Sequential(convolution(WIDTH, 3, stride=2), convolution(WIDTH, 3))
        self.box_head = nn.Conv2d(WIDTH, 4, 1)
        self.class_head = nn.Conv2d(WIDTH, len(task.classes), 1)
        for head, bias in ((self.box_head, 0.0), (self.class_head, -4.5)):
            assert head.bias is not None
            nn.init.normal_(head.weight, std=0.01)
            nn.init.constant_(head.bias, bias)

    def forward(self, images: Tensor) -> Tensor:
        """[photos, cells, row]: the cells of a fine map, then those of a coarse one."""
        maps = zip(self.laterals, self.backbone(images), strict=True)
        fine, middle, coarse = (lateral(features) for lateral, features in maps)
        middle = self.merges[0](middle + functional.interpolate(coarse, size=middle.shape[2:]))
        fine = self.merges[1](fine + functional.interpolate(middle, size=fine.shape[2:]))
        fine, coarse, strides = self.tower(fine), self.coarse_tower(middle), self.backbone.strides
        # Half precision is too coarse for box edges.
        with torch.autocast(images.device.type, enabled=False):
            small = self._rows(fine.float(), strides[0], FINE_SIZES)
            return torch.cat([small, self._rows(coarse.float(), 2 * strides[1], COARSE_SIZES)], 1)

    def _rows(self, features: Tensor, stride: int, sizes: tuple[float, float]) -> Tensor:
        rows, columns = (torch.arange(n, device=features.device) for n in features.shape[2:])
        cells = (torch.stack(torch.meshgrid(columns, rows, indexing="xy")) + 0.5) * stride
        raw, heat = self.box_head(features), self.class_head(features)
        sides = raw[:, 2:].clamp(-4, 4).exp() * (TYPICAL_SIDE * stride)
        centres = cells + raw[:, :2] * sides / 4
        peaks = heat == functional.max_pool2d(heat.detach(), 3, stride=1, padding=1)
        scale = features.new_tensor([stride, *sizes])[:, None, None].expand(3, *cells.shape[1:])
        place = torch.cat([cells, scale]).expand(len(features), -1, -1, -1)
        parts = [place, centres - sides / 2, centres + sides / 2, heat, peaks.float()]
        return torch.cat(parts, 1).flatten(2).transpose(1, 2)

    def decode(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        logits, peaks = outputs[..., CLASSES].chunk(2, -1)
        return outputs[..., BOX], logits.sigmoid() * peaks

    def loss(self, outputs: Tensor, targets: Targets) -> Tensor:
        """Each labelled box spreads a bell of height 1 over the cells around its centre.

        The heat map learns the bells by a quality focal loss, and the cells under a bell learn
        its box by generalised IoU.
        """
        logits = outputs[..., CLASSES].chunk(2, -1)[0].transpose(1, 2)
        bells = bells_of(targets, outputs[0, :, PLACE].detach())
        rows = targets.labels[..., None].expand_as(bells)
        wanted = torch.zeros_like(logits).scatter_reduce(1, rows, bells, "amax")
        errors = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        errors = (errors * (logits.sigmoid() - wanted).square())[:, targets.labelled]
        count = targets.real.sum().clamp(min=len(outputs))

        height, owner = bells.max(1)
        photo, cell = (height > 0.1).nonzero(as_tuple=True)
        box = owner[photo, cell]
        weights = height[photo, cell] / bells.sum(-1)[photo, box]
        misfit = 1 - generalised_iou(outputs[photo, cell, BOX], targets.boxes[photo, box])

        # A verdict rests on the photo's strongest peak, so that one is trained by itself too.
        strongest, shown = logits.amax(-1), wanted.amax(-1)
        photo_error = functional.binary_cross_entropy_with_logits(
            strongest[:, targets.labelled], shown[:, targets.labelled]
        )
        cell_error = (errors.sum() + BOX_WEIGHT * (weights * misfit).sum()) / count
        return cell_error + PHOTO_WEIGHT * photo_error


def bells_of(targets: Targets, places: Tensor) -> Tensor:
    """[photos, boxes, cells]. A bell's width is capped, or large boxes would drown small."""
    bells = []
    for sizes in (FINE_SIZES, COARSE_SIZES):
        level = places[places[:, 3] == sizes[0]]
        stride, smallest, largest = level[0, 2:].tolist()
        low, high = targets.boxes[:, :, None, :2], targets.boxes[:, :, None, 2:]
        spread = ((high - low) / SPREAD).clamp(0.4 * stride, 2.0 * stride)
        distance = ((level[:, :2] - (low + high) / 2) / spread).square().sum(-1)
        distance = (distance - distance.amin(-1, keepdim=True)).clamp(max=40)
        size = area(low, high).sqrt()
        answers = targets.real[..., None] & (size >= smallest) & (size < largest)
        bells.append(torch.exp(-distance / 2) * answers)
    return torch.cat(bells, -1)


def generalised_iou(first: Tensor, second: Tensor) -> Tensor:
    shared, union = overlap(first, second)
    low = torch.minimum(first[..., :2], second[..., :2])
    hull = area(low, torch.maximum(first[..., 2:], second[..., 2:])) + 1e-6
    return shared / union - (hull - union) / hull
