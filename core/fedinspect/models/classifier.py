"""The default classifier: a timm network whose answer is one box over the whole photo."""

import torch
from torch import Tensor
from torch.nn import functional

from fedinspect.models.backbone import Normalise, create
from fedinspect.models.network import Network, Targets
from fedinspect.task import Task


class Classifier(Network):
    def __init__(self, task: Task, pretrained: bool) -> None:
        super().__init__(task, pretrained)
        self.side = task.model.input_size
        self.backbone = create(task.model, pretrained, num_classes=len(task.classes))
        self.normalise = Normalise(self.backbone)
        # A new class starts out neutral, not with whatever a random row happens to like.
        for parameter in self.backbone.get_classifier().parameters():
            torch.nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.backbone(self.normalise(images))
        return logits

    def loss(self, outputs: Tensor, targets: Targets) -> Tensor:
        logits = outputs.masked_fill(~targets.labelled, -torch.inf)
        return functional.cross_entropy(logits, targets.labels[:, 0])

    def decode(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        whole = outputs.new_tensor([0, 0, self.side, self.side]).expand(len(outputs), 1, 4)
        return whole, outputs.softmax(1)[:, None]
