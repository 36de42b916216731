"""Running several models of one task on the same photos, with the work they share done once.

The frozen early layers see the most pixels, and take two fifths of the default detector's time.
So the template is cut where the weights that differ begin.
"""

from collections.abc import Container, Iterable, Sequence
from dataclasses import fields

import numpy as np
import onnx
from onnx.utils import Extractor

from fedinspect.models.export import PREFIX, put_weights
from fedinspect.models.runtime import INPUTS, Detections, Inputs, session_of
from fedinspect.tensors import Tensors

FOUND = [field.name for field in fields(Detections)]


def detect(
    template: bytes, models: Sequence[Tensors], photos: Iterable[Inputs]
) -> list[Detections]:
    """What each model finds. All have the same tensors, and take the rest from the template."""
    whole = onnx.shape_inference.infer_shapes(onnx.load_from_string(template))
    cut, extractor = _cut(whole.graph, {PREFIX + name for name in models[0]}), Extractor(whole)
    shared = session_of(extractor.extract_model(INPUTS, cut).SerializeToString())
    rest, sessions = extractor.extract_model(cut, FOUND), []
    for weights in models:
        put_weights(rest, weights)
        sessions.append(session_of(rest.SerializeToString()))
    found = []
    for photo in photos:
        features = dict(zip(cut, shared.run(cut, photo), strict=True))
        found.append([session.run(FOUND, features) for session in sessions])
    return [
        Detections(*map(np.concatenate, zip(*of_model, strict=True)))
        for of_model in zip(*found, strict=True)
    ]


def _cut(graph: onnx.GraphProto, differing: Container[str]) -> list[str]:
    """The last tensors that depend on the photo, and on no weight that differs."""
    of_photo, of_model, cut = set(INPUTS), set[str](), set[str]()
    for node in graph.node:
        if any(name in differing or name in of_model for name in node.input):
            of_model.update(node.output)
            cut.update(of_photo.intersection(node.input))
        elif of_photo.intersection(node.input):
            of_photo.update(node.output)
    return sorted(cut)
