"""The framing of updates, and their compression."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.numpy import load, save

from fedinspect.aggregation import as_sent, fault_in, server_step, update_layout
from fedinspect.contract import Contract
from fedinspect.tensors import TensorFile, file_size, layout_of
from fedinspect_gateway.blobs import Blobs
from fedinspect_gateway.jobs import Bench
from fedinspect_gateway.state import Model
from members import WEIGHTS, as_file
from samples import heater_task

COMPRESSING = heater_task(training={"compress": True, "strategy": "fedavg"}).training
VALID = as_file(WEIGHTS)

TENSORS = st.dictionaries(
    st.text(min_size=1),
    arrays.arrays(
        st.sampled_from(["float32", "float16", "int64", "uint8", "bool"]),
        arrays.array_shapes(min_dims=0, min_side=0),
    ),
    max_size=4,
)
JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["F32", "BF16", "F4", "I64", "w"]),
    lambda inner: st.lists(inner, max_size=3),
)


@pytest.fixture(scope="module")
def screen(tmp_path_factory):
    blobs = Blobs(tmp_path_factory.mktemp("blobs"))
    base = Model(blobs.put([VALID]))
    bench = Bench(blobs, Contract(task=heater_task(), validation=None), None)

    def screen(content):
        blobs.path("update").write_bytes(content)
        return bench.check(blobs.path("update"), base)

    return screen


@given(TENSORS)
def test_files_agree_with_the_safetensors_library(tmp_path_factory, tensors):
    path = tmp_path_factory.getbasetemp() / "tensors"
    path.write_bytes(save(tensors))
    assert len(as_file(tensors)) == file_size(layout_of(tensors))
    for read in (load(as_file(tensors)), TensorFile(path)):
        assert layout_of(read) == layout_of(tensors)
        assert all(read[name].tobytes() == array.tobytes() for name, array in tensors.items())


@given(st.integers(0, 150), st.integers(0, 8), st.binary(max_size=8))
def test_damaged_bytes_are_refused_unless_they_still_fit_the_model(screen, start, cut, patch):
    content = VALID[:start] + patch + VALID[start + cut :]
    if screen(content) is None:
        tensors = load(content)
        assert layout_of(tensors) == layout_of(WEIGHTS) and np.isfinite(tensors["w"]).all()


@given(st.sampled_from(["dtype", "shape", "data_offsets"]), JSON)
def test_a_lying_header_is_refused(screen, field, value):
    end = 8 + int.from_bytes(VALID[:8], "little")
    header = json.loads(VALID[8:end])
    honest = header["w"][field] == value
    header["w"][field] = value
    text = json.dumps(header).encode()
    assert (screen(len(text).to_bytes(8, "little") + text + VALID[end:]) is None) == honest


@given(st.integers(0, 2**32), st.integers(16, 70), st.sampled_from([0, 1e-20, 1e-3, 1e20]))
def test_compression_is_off_by_at_most_half_a_level(seed, side, scale):
    change = np.random.default_rng(seed).standard_normal((side, side), np.float32) * scale
    update = {"w": change, "bias": change[0], "batches": np.array(3)}
    base = {name: np.zeros_like(array) for name, array in update.items()}
    sent = as_sent(COMPRESSING, update)
    assert layout_of(sent) == update_layout(COMPRESSING, layout_of(base))
    assert sent["w"].nbytes + sent["w/scales"].nbytes < change.nbytes / 5
    assert fault_in(COMPRESSING, sent, base) is None
    model, _ = server_step(COMPRESSING, base, {}, [(1, sent)])
    assert np.abs(model["w"] - change).max() <= np.abs(change).max() / 13.9
    assert model["bias"].tolist() == change[0].tolist() and model["batches"] == 3


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_compression_hides_no_fault(poison):
    update = WEIGHTS | {"w": WEIGHTS["w"].copy()}
    update["w"][3, 3] = poison
    assert "NaN" in fault_in(COMPRESSING, as_sent(COMPRESSING, update), WEIGHTS)
    assert "missing" in fault_in(COMPRESSING, WEIGHTS, WEIGHTS)
