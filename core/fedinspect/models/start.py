"""The model that a task starts from."""

import threading
from dataclasses import dataclass

import torch
from tqdm import tqdm

from fedinspect.aggregation import Weights
from fedinspect.models.graph import trace
from fedinspect.models.network import build_network, frozen_names, load_weights, weights_of
from fedinspect.task import Task
from fedinspect.tensors import Tensors


@dataclass(frozen=True)
class Start:
    weights: Weights
    frozen: frozenset[str]  # the weights that training never changes
    template: bytes


def first_model(task: Task, earlier: Tensors | None = None) -> Start:
    """A pretrained backbone under a new head, or an earlier model with any classes added."""
    # torch uses tqdm, whose own lock is a semaphore that a killed worker would leave behind.
    tqdm.set_lock(threading.RLock())
    torch.manual_seed(task.training.seed)
    network = build_network(task, pretrained=task.model.pretrained and earlier is None)
    weights = weights_of(network)
    for name, old in (earlier or {}).items():
        # Classes are added at the end, so what was learnt fills the leading rows.
        weights[name][tuple(slice(length) for length in old.shape)] = old
    load_weights(network, weights)
    return Start(weights, frozen_names(network), trace(task, network))
