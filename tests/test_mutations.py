"""Seeded damage to each kind of file that we parse gives a usable result or a CnnError.

CNN_FUZZ_ROUNDS=20 runs twenty times as many cases.
"""

import copy
import gzip
import io
import json
import os
import random
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import helper, numpy_helper
from safetensors import safe_open

from cnn_cli.data.datasets import Dataset, find_dataset
from cnn_cli.errors import CnnError
from cnn_cli.models.file import _checksum, load_model, save_model
from cnn_cli.models.onnx.constants import FOLDED
from cnn_cli.models.onnx.exporting import to_onnx
from cnn_cli.models.onnx.nodes import STEPS
from cnn_cli.training.checkpoint import Checkpoint
from tests.backends.cases import between
from tests.data.test_datasets import idx
from tests.models.onnx_helpers import (
    graph,
    model_of,
    onnx_runtime,
    opened,
    pixels_for,
    probabilities,
)

# NumPy reads an array's header as Python source.
pytestmark = pytest.mark.filterwarnings("ignore:invalid .*", "ignore:Reading `.npy`")

ROUNDS = int(os.environ.get("CNN_FUZZ_ROUNDS", 1))
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 4, 4), np.uint8)
LABELS = np.arange(6) % 2
PIECES = [
    *(bytes([it]) for it in b"\0\1\x0d\x7f\xff\n\"',;\t -./\\019e()"),
    *(b"1e99", b"nan", b"9" * 40, b"label", b"test", b"..", "\u0663\u00b2".encode(), b"\xff" * 4),
]
VALUES = [None, True, -1, 0, 1, 3, 0.5, 1e-60, 1e300, 10**400, float("nan"), "", "x", [], [[]], {}]
LAYERS = "bn, gelu, res(conv(1,1), silu), avgpool(3,2,1,True,True), maxpool(2), dropout, flatten"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fuzz(attempt, count):
    """Both outcomes must occur, or the mutations are not reaching the parser."""
    refused = 0
    for seed in range(count * ROUNDS):
        try:
            attempt(random.Random(seed))
        except CnnError:
            refused += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert 0 < refused < count * ROUNDS


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        # Headers come first.
        place = rng.randrange(min(len(data), rng.choice([16, 128, len(data)])) or 1)
        piece = rng.choice([*PIECES, b"", data[rng.randrange(len(data) or 1) :][:30]])
        data[place : place + rng.choice([len(piece)] * 5 + [0, 1, 9, len(data)])] = piece
    return bytes(data)


def mutated_json(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        value = copy.copy(value)
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = mutated_json(value[key], rng)
        if rng.random() < 0.05:
            del value[key]
        return value
    if isinstance(value, str) and rng.random() < 0.7:
        return mutated(value.encode(), rng).decode(errors="surrogateescape")
    return rng.choice(VALUES)


def check_data(path):
    found = find_dataset(path, lambda _: None)
    assert set(found.train.targets) == set(range(len(found.labels)))
    assert not any("\n" in label for label in found.labels)
    if isinstance(found, Dataset):
        images = found.train.images
        assert (images.ndim, len(images)) == (4, len(found.train.targets))
        assert np.isfinite(images).all()


@pytest.mark.parametrize("packing", ["none", "after", "before"])
def test_idx(packing):
    def attempt(rng):
        files = {"train-images-idx3-ubyte": idx(PIXELS), "train-labels-idx1-ubyte": idx(LABELS)}
        name = rng.choice(list(files))
        data = mutated(
            gzip.compress(files[name], mtime=0) if packing == "before" else files[name], rng
        )
        for each, contents in (
            files | {name: gzip.compress(data) if packing == "after" else data}
        ).items():
            Path(each).write_bytes(contents)
        check_data(".")

    fuzz(attempt, 150)


def test_cifar():
    def attempt(rng):
        files = {"data_batch_1.bin": b"\0" * 3073 + b"\1" * 3073, "batches.meta.txt": b"ant\nbee\n"}
        name = rng.choice(list(files))
        for each, contents in (files | {name: mutated(files[name], rng)}).items():
            Path(each).write_bytes(contents)
        check_data(".")

    fuzz(attempt, 100)


def members_of(data):
    with ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_zip(path, members):
    with ZipFile(path, "w") as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)


def write_mutated_zip(path, whole, rng):
    """Half the time inside a member, whose CRC is then right."""
    if rng.random() < 0.5:
        Path(path).write_bytes(mutated(whole[::-1], rng)[::-1])
        return
    members = members_of(whole)
    name = rng.choice(list(members))
    write_zip(path, members | {name: mutated(members[name], rng)})


def test_npz():
    np.savez_compressed(stream := io.BytesIO(), x_train=PIXELS / 255, y_train=LABELS)

    def attempt(rng):
        write_mutated_zip("d.npz", stream.getvalue(), rng)
        check_data("d.npz")

    fuzz(attempt, 200)


@pytest.mark.parametrize(
    "table",
    [
        "file,label,split\n1.png,a,train\n2,b,train\n3.png,a,test\n",
        "1.png a\n2.png b\n3.png a\n",
        ",label,"
        + ",".join("p" * 16)
        + "\n"
        + "".join(f"{n},{n % 2}{',7' * 16}\n" for n in range(4)),
        "".join(f"{'0.5;' * 12}{name}\n" for name in "abab"),
    ],
    ids=range(4),
)
def test_tables(table):
    Path("d").mkdir()
    for name in "123":
        Path(f"d/{name}.png").touch()

    def attempt(rng):
        Path("d/t.csv").write_bytes(mutated(table.encode(), rng))
        check_data("d/t.csv")

    fuzz(attempt, 150)


def test_model_metadata_under_a_right_checksum():
    save_model(model := model_of(between(LAYERS, 1, (4, 4))), "whole")
    with safe_open("whole", "numpy") as file:
        whole, weights = json.loads(file.metadata()["cnn"]), safetensors.numpy.load_file("whole")
    del whole["sha256"]

    def attempt(rng):
        record = mutated_json(whole, rng)
        if isinstance(record, dict):
            record = record | {"sha256": _checksum(record, weights)}
        Path("m").write_bytes(safetensors.numpy.save(weights, {"cnn": json.dumps(record)}))
        loaded = load_model("m")
        assert np.isfinite(probabilities(loaded, pixels_for(loaded, 1))).all()
        assert (len(loaded.labels), loaded.seen_digests.ndim) == (len(model.labels), 1)

    fuzz(attempt, 300)


def test_checkpoints():
    whole = (Path(__file__).parent / "stored/format-1/interrupted.checkpoint.npz").read_bytes()
    with np.load(io.BytesIO(whole)) as file:
        arrays = dict(file)
    record = json.loads(arrays.pop("record").item())
    checkpoint = Checkpoint(Path("m"), record["identity"], print)

    def attempt(rng):
        if rng.random() < 0.4:
            write_mutated_zip(checkpoint.path, whole, rng)
        else:
            text = json.dumps(mutated_json(record, rng))
            np.savez(checkpoint.path, record=np.bytes_(text), **arrays)
        state = checkpoint.read()
        assert 0 <= state.position.progress < 1 <= state.position.epoch
        assert all(0 <= it.train.accuracy <= 1 for it in state.history)

    fuzz(attempt, 150)


def foreign_graph():
    nodes = """
        a = Sub(x, c) p = Pad(a, ring) b = Conv<strides=[1,1], dilations=[1,1], group=1>(p, w)
        d = Mul(b, c) s = Sigmoid(d) e = Mul(s, d) r = Relu(e) q = Pad(r, ring)
        f = MaxPool<kernel_shape=[3,3], strides=[1,1], pads=[0,0,0,0], ceil_mode=0>(q)
        g = Add(f, b) h = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1,
        pads=[0,0,0,0], count_include_pad=1>(g) i = ReduceMean<keepdims=1>(h, hw)
        j = Shape(i) k = Slice(j, zero, one) l = Concat<axis=0>(k, rest) n = Reshape(i, l)
        o = Expand(m, wide) t = Gather<axis=1>(o, ring) u = Transpose<perm=[1,0]>(t)
        v = Gemm<alpha=0.5, transB=1>(n, u) y = Softmax<axis=1>(v)
    """
    lists = {"ring": [0, 0, 1, 1, 0, 0, 1, 1], "hw": [2, 3], "zero": [0], "one": [1]}
    return graph(nodes, c=(3, 1, 1), w=(3, 3, 3, 3), m=(3, 2), rest=[-1], wide=[3, 2], **lists)


def mutate_graph(body, rng):
    node, tensor = rng.choice(body.node), rng.choice(body.initializer)
    whole = rng.choice([-1, 0, 0, 1, 1, 2, 2, 3, 4, -3, 10**7, 2**40, -(2**63)])
    array = numpy_helper.to_array(tensor).copy()
    match rng.randrange(9):
        case 0:
            node.op_type = rng.choice(sorted({*STEPS, *FOLDED}))
        case 1:
            # Later nodes too, which makes cycles.
            names = [it.output[0] for it in body.node] + [it.name for it in body.initializer]
            node.input[rng.randrange(len(node.input))] = rng.choice([*names, "", node.input[0]])
        case 2:
            node.input.reverse()
        case 3:
            for reader in body.node:
                reader.input[:] = [
                    node.input[0] if it in node.output else it for it in reader.input
                ]
        case 4 | 5:
            attribute = rng.choice([it for each in body.node for it in each.attribute])
            if attribute.ints:
                attribute.ints[rng.randrange(len(attribute.ints))] = whole
            else:
                attribute.CopyFrom(helper.make_attribute(attribute.name, whole))
        case 6 if array.size:
            array.flat[rng.randrange(array.size)] = (
                whole if array.dtype.kind == "i" else whole % 5 - 2
            )
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        case 7:
            forms = array.ravel(), array.T, array[None], array.ravel()[:1], array.ravel()[:0]
            tensor.CopyFrom(numpy_helper.from_array(rng.choice(forms), tensor.name))
        case 8:
            rng.choice(body.input[0].type.tensor_type.shape.dim[1:]).dim_value = whole


@pytest.mark.parametrize("ours", [True, False])
def test_a_mutated_graph_is_refused_or_means_what_it_does_in_onnx_runtime(ours):
    pytest.importorskip("onnxruntime")
    exported = to_onnx(model_of(between(LAYERS, 1, (4, 4))))
    whole, compared = onnx.load_model_from_string(exported) if ours else foreign_graph(), []
    del whole.metadata_props[:]
    whole.graph.output[0].type.tensor_type.ClearField("shape")

    def attempt(rng):
        file = copy.deepcopy(whole)
        for _ in range(rng.randint(1, 3)):
            mutate_graph(file.graph, rng)
        onnx.save(file, "m.onnx")
        model = opened("m.onnx")
        actual = probabilities(model, pixels := pixels_for(model, 2))
        try:
            expected = onnx_runtime("m.onnx", pixels).reshape(actual.shape)
        except Exception:  # It is the stricter of the two.
            return
        if np.allclose(expected.sum(axis=1), 1) and expected.min() >= 0:
            compared.append(np.testing.assert_allclose(actual, expected, atol=1e-3))

    fuzz(attempt, 200)
    assert len(compared) > 10
