"""Small federations on MNIST, whose every coalition can be evaluated."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from harness import data_folder

SCENARIOS = ("iid", "label skew", "size skew", "label noise", "image noise")
NETWORKS = ("mlp", "cnn")
ROUNDS, VALIDATION = 5, 2000
Share = tuple[Tensor, Tensor]


@cache
def digits(part: str) -> Share:
    with np.load(data_folder() / "mnist.npz") as file:
        images, labels = file[f"x_{part}"], file[f"y_{part}"]
    return (torch.tensor(images)[:, None] / 255 - 0.13) / 0.31, torch.tensor(labels).long()


def deal(scenario: str, companies: int, photos: int, seed: int) -> list[Share]:
    """Companies fall into five equal groups, which are pairs where there are ten."""
    random, (images, labels) = np.random.default_rng(seed), digits("train")
    left, shares = np.ones(len(labels), bool), []
    for company in range(companies):
        group = 5 * company // companies
        count = photos * (2 + group) // 4 if scenario == "size skew" else photos
        odds = np.where(labels // 2 == group, 16, 1) if scenario == "label skew" else 1
        chosen = random.choice(len(left), count, False, left * odds / (left * odds).sum())
        left[chosen] = False
        x, y = images[chosen], labels[chosen]
        if scenario == "label noise":
            wrong = random.random(count) < 0.1 * group
            y = (y + torch.tensor(wrong * random.integers(1, 10, count))) % 10
        if scenario == "image noise":
            x = x + torch.tensor(random.normal(0, 0.2 * group / 0.31, x.shape)).float()
        shares.append((x, y))
    return shares


def build(network: str) -> nn.Module:
    if network == "mlp":
        return nn.Sequential(nn.Flatten(), nn.Linear(784, 48), nn.ReLU(), nn.Linear(48, 10))
    first, second = nn.Conv2d(1, 8, 5, 2), nn.Conv2d(8, 16, 3, 2)
    cnn = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Flatten(), nn.Linear(400, 10))
    return cnn.to(memory_format=torch.channels_last)


@dataclass(frozen=True)
class Round:
    federation: "Federation"
    base: Tensor
    updates: Tensor
    weights: np.ndarray

    def predict(self, mix: np.ndarray) -> np.ndarray:
        return self.federation.logits(self.model(mix))

    def model(self, mix: np.ndarray) -> Tensor:
        members = np.flatnonzero(mix)
        return self.base + torch.tensor(mix[members]).float() @ self.updates[members]


class Federation:
    """FedAvg, with one epoch of SGD with momentum in a round."""

    def __init__(self, scenario: str, network: str, seed: int, companies=10, photos=1000) -> None:
        torch.manual_seed(seed)
        self.network, self.seed = build(network), seed
        self.first = self._weights()
        self.shares = deal(scenario, companies, photos, seed)
        chosen = np.random.default_rng(seed).permutation(10_000)[:VALIDATION]
        self.images, labels = (part[chosen] for part in digits("test"))
        self.labels = labels.numpy()

    def rounds(self, members: list[int] | None = None, count: int = ROUNDS) -> list[Round]:
        members = members or list(range(len(self.shares)))
        weights = np.array([len(self.shares[company][1]) for company in members], float)
        base, played = self.first, []
        for number in range(count):
            updates = [self._trained(base, company, number) - base for company in members]
            played.append(Round(self, base, torch.stack(updates), weights))
            base = played[-1].model(weights / weights.sum())
        return played

    def retrained(self, members: list[int]) -> float:
        """The accuracy that these companies reach by themselves."""
        model = self.first
        if members:
            last = self.rounds(members)[-1]
            model = last.model(last.weights / last.weights.sum())
        return float(self.accuracy(self.logits(model)))

    @torch.no_grad()
    def logits(self, weights: Tensor) -> np.ndarray:
        self.load(weights)
        return torch.cat([self.network(part) for part in self.images.split(500)]).numpy()

    def accuracy(self, logits: np.ndarray) -> np.ndarray:
        return (logits.argmax(-1) == self.labels).mean(-1)

    def _trained(self, base: Tensor, company: int, number: int) -> Tensor:
        self.load(base)
        images, labels = self.shares[company]
        optimiser = torch.optim.SGD(self.network.parameters(), 0.02, momentum=0.5)
        order = np.random.default_rng([self.seed, company, number]).permutation(len(labels))
        for batch in torch.tensor(order).split(20):
            optimiser.zero_grad()
            nn.functional.cross_entropy(self.network(images[batch]), labels[batch]).backward()
            optimiser.step()
        return self._weights()

    def _weights(self) -> Tensor:
        return torch.cat([each.detach().flatten() for each in self.network.parameters()])

    @torch.no_grad()
    def load(self, weights: Tensor) -> None:
        parameters = list(self.network.parameters())
        parts = weights.split([each.numel() for each in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.copy_(part.view(parameter.shape))
