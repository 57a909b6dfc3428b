import itertools
import json
import random

import numpy as np
import onnx
import pytest

from cnn_cli.errors import CnnError
from cnn_cli.models.onnx.exporting import to_onnx
from cnn_cli.views.layer_table import table
from tests.backends.cases import CASES, DROPOUT_CASES, Case, between
from tests.models.onnx_helpers import (
    LABELS,
    model_of,
    onnx_runtime,
    opened,
    pixels_for,
    probabilities,
)


def random_pools():
    rng = random.Random(0)
    while True:
        kind, counted = rng.choice([("max", ""), ("avg", ""), ("avg", ",count_pad=True")])
        size, stride = ((rng.randint(1, 4), rng.randint(1, 4)) for _ in range(2))
        pad = rng.choice(["same", *[tuple(rng.randrange(n) for n in size for _ in "ab")] * 4])
        layer = f"{kind}pool({size},{stride},{pad},ceil={rng.random() < 0.8}{counted})"
        case = between(layer, 2, (rng.randint(1, 9), rng.randint(1, 9)))
        try:
            assert case.network
        except CnnError:
            continue
        yield case


ODD_CASES = [
    between("gap, res(dense(3)), tanh", 3),
    between("gap, res(relu, skip=[dense(3)]), conv(2,1)", 3),
    between("flatten, flatten, res(dropout(0.1)), silu, silu, gelu, sigmoid"),
    between("res(relu, skip=[conv(3,1), bn, gelu]), res(res(res(silu)))", 3),
    between("relu, conv(4,1,pad=2,bias=False), bn(eps=1)"),
    Case("conv(5,(7,5))"),
    Case("conv(1,3,pad=(0,0,1,1)), maxpool((5,1))"),
    Case("dense, sigmoid"),
]


@pytest.mark.parametrize(
    "case", [*CASES, *DROPOUT_CASES, *ODD_CASES, *itertools.islice(random_pools(), 80)], ids=str
)
def test_an_export_is_valid_comes_back_and_agrees_with_onnx_runtime(case, tmp_path):
    model = model_of(case)
    data, pixels = to_onnx(model), pixels_for(model)
    onnx.checker.check_model(data, full_check=True)
    expected = probabilities(model, pixels)

    (tmp_path / "m.onnx").write_bytes(data)
    back = opened(tmp_path / "m.onnx")
    assert table(back.network) == table(model.network)
    assert back.weights.keys() == model.weights.keys()
    for field in ("labels", "preprocessing", "trained_on", "seen"):
        assert getattr(back, field) == getattr(model, field)
    np.testing.assert_allclose(probabilities(back, pixels), expected, atol=1e-9)
    np.testing.assert_allclose(onnx_runtime(data, pixels), expected, atol=1e-5)


def test_the_file_says_how_to_use_it():
    file = onnx.load_model_from_string(to_onnx(model_of(Case("dense"))))
    assert (file.ir_version, [each.version for each in file.opset_import]) == (8, [17])
    ends = [*file.graph.input, *file.graph.output]
    assert list(map(onnx.helper.printable_value_info, ends)) == [
        "%pixels[FLOAT, Nx3x7x5]",
        "%probabilities[FLOAT, Nx5]",
    ]
    metadata = {entry.key: entry.value for entry in file.metadata_props}
    assert (json.loads(metadata["labels"]), metadata["framing"]) == (list(LABELS), "crop")
