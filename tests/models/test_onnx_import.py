import gzip
import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from cnn_cli.backends.cpu.backend import CpuBackend
from cnn_cli.backends.reference import ReferenceBackend
from cnn_cli.errors import CnnError, UsageError
from cnn_cli.graph.ops.losses import log_softmax
from cnn_cli.graph.serialization import to_records
from cnn_cli.io.units import PixelRange
from cnn_cli.models.file import save_model
from cnn_cli.models.onnx.exporting import to_onnx
from cnn_cli.models.onnx.file import OnnxFile
from cnn_cli.models.onnx.tracing import trace
from cnn_cli.models.onnx_overrides import OnnxOverrides, read_labels
from cnn_cli.models.sources import open_model
from tests.backends.cases import Case, between
from tests.models.onnx_helpers import (
    graph,
    model_of,
    onnx_runtime,
    opened,
    outputs,
    pixels_for,
    probabilities,
)

ARRAYS = {
    "w": (3, 3, 3, 3),
    "v": (3, 3, 2, 2),
    "c": (3, 1, 1),
    "m": (126, 4),
    "one": 1.0,
    "half": 0.5,
    "root": 0.5**0.5,
    "low": -np.inf,
    "ring": [0, 0, 1, 2, 0, 0, 2, 1],
    "hw": [-1, -2],
    "second": [1],
}
SCORES = "f = Flatten(x) y = MatMul(f, m)"


@pytest.fixture
def saved(tmp_path):
    def save(file, **options):
        onnx.save(file, tmp_path / "m.onnx", **options)
        return tmp_path / "m.onnx"

    return save


def network(nodes, **changes):
    """The nodes go from `x` to `z`, which is then flattened."""
    return graph(f"{nodes} y = Flatten(z)", **ARRAYS | changes)


@pytest.fixture(scope="module")
def cpu():
    return CpuBackend(1, notify=print)


@pytest.mark.parametrize(
    "nodes",
    [
        'z = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, v)',
        'z = Conv<auto_pad="SAME_UPPER">(x, v)',
        'z = AveragePool<auto_pad="SAME_LOWER", kernel_shape=[2,2], count_include_pad=1>(x)',
        'z = MaxPool<auto_pad="VALID", kernel_shape=[2,3]>(x)',
        "z = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, "
        "count_include_pad=1>(x)",
        "a = Conv(x, w) b = Sub(c, a) z = Div(b, c)",
        "a = Mul(x, c) z = Conv<pads=[1,1,1,1]>(a, w)",
        "a = Sub(x, c) b = Div(a, half) z = Conv<pads=[1,1,1,1]>(b, w)",
        "a = Tanh(x) b = Mul(c, a) z = Add(b, one)",
        "a = Conv(x, w) b = Mul(a, c) z = Add(a, b)",
        "a = Conv(x, w) z = Add(a, a)",
        "z = Mul(x, x)",
        "a = Mul(x, half) s = Sigmoid(a) z = Mul(x, s)",
        "a = Conv(x, w) g = GlobalAveragePool(a) s = Sigmoid(g) z = Mul(s, a)",
        "a = Conv<pads=[1,1,1,1]>(x, w) b = Tanh(a) z = Concat<axis=-3>(b, x, a)",
        "a = Conv<pads=[1,1,1,1]>(x, w) b = Add(a, x) t = Tanh(a) z = Add(b, t)",
        "a = Sub(x, c) b = Div(a, half) r = Relu(a) z = Add(b, r)",
        "a = Tanh(x) b = Relu(x) d = Add(x, a) z = Add(d, b)",
        "a = Conv(x, w) b = Add(a, c) s = Sigmoid(b) z = Mul(s, b)",
        "a = Conv(x, w) b = Add(a, c) h = Mul(b, half) s = Mul(b, root) e = Erf(s) "
        "g = Add(one, e) z = Mul(h, g)",
        "s = Mul(x, root) e = Erf(s) g = Add(one, e) z = Mul(g, x)",
        "p = Pad(x, ring) z = Conv<pads=[1,0,0,1]>(p, w)",
        "a = Conv(x, w) p = Pad(a, ring) z = MaxPool<kernel_shape=[3,3]>(p)",
        "a = Conv(x, w) r = Relu(a) p = Pad(r, ring) z = MaxPool<kernel_shape=[3,3]>(p)",
        "a = Conv(x, w) p = Pad(a, ring, low) z = MaxPool<kernel_shape=[3,3]>(p)",
        "p = Pad(x, ring) z = AveragePool<kernel_shape=[3,3], strides=[2,2]>(p)",
        "p = Pad(x, ring) z = AveragePool<kernel_shape=[2,2]>(p)",
        "p = Pad(x, ring) z = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(p)",
        "p = Pad(x, ring) z = AveragePool<kernel_shape=[3,3], pads=[0,0,1,1]>(p)",
        "a = Conv(x, w) z = ReduceMean<keepdims=0>(a, hw)",
        "a = Conv(x, w) b = ReduceMax(a, hw) z = Squeeze(b, hw)",
        "a = Conv(x, w) b = GlobalMaxPool(a) z = LogSoftmax<axis=1>(b)",
        "z = Transpose<perm=[0,2,3,1]>(x)",
        "a = Conv(x, w) b = Neg(half) z = Clip(a, b, one)",
        "a = Conv(x, w) s = HardSigmoid(a) z = Mul(a, s)",
        "f = Flatten(x) z = Gemm<alpha=0.5, beta=3.0>(f, m, one)",
    ],
)
def test_graphs_mean_what_they_do_in_onnx_runtime(nodes, saved, cpu):
    file = network(nodes)
    model = opened(saved(file))
    pixels = pixels_for(model)
    expected = np.exp(log_softmax(np, onnx_runtime(file.SerializeToString(), pixels)))
    np.testing.assert_allclose(probabilities(model, pixels), expected, rtol=2e-5)
    np.testing.assert_allclose(probabilities(model, pixels, cpu), expected, rtol=1e-4)
    # What arrives can be kept as a model file.
    save_model(model, kept := saved(file).with_suffix(".safetensors"))
    assert to_records(opened(kept).network) == to_records(model.network)


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("a = Selu(x) z = Elu(a)", "Selu node 'a' is not supported, nor are Elu"),
        ("z = com.example.Relu(x)", "com.example.Relu node 'z' is not supported"),
        ("z = Relu<slope=1>(x)", "Relu node 'z': its attribute 'slope'"),
        ('z = Gelu<approximate="tanh">(x)', "approximate=tanh"),
        ("z = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)", "dilations=[2, 2]"),
        ("a, i = MaxPool<kernel_shape=[2,2]>(x) z = Identity(i)", "first output of MaxPool"),
        ("z = BatchNormalization<training_mode=1>(x, c, c, c, c)", "training_mode=1"),
        ("z = BatchNormalization(x, c, c, c, c)", "damaged: bn1.weight is 3x1x1"),
        ('z = Pad<mode="reflect">(x, ring)', "mode=reflect"),
        ("p = Pad(x, ring, one) z = Conv(p, w)", "Pad node 'p': padding with 1"),
        ("z = Concat<axis=2>(x, x)", "axis 2 is not the channels"),
        ("a = GlobalMaxPool(x) z = Concat<axis=1>(a, c)", "only on computed values"),
        ("t = Transpose<perm=[0,1,3,2]>(x) z = Conv(t, w)", "pixels have been cut or moved"),
        ("f = Flatten(x) z = Mul(x, f)", "Mul node 'z': damaged"),
        ("z = Clip(x, one)", "clipping from 1 to inf"),
        ("m = ReduceMean(x, second) z = Sub(x, m)", "only as part of a layer norm"),
        ("m = ReduceMax(x, second) z = Mul(x, m)", "ReduceMax node 'm'"),
        ("z = Gather<axis=1>(x, ring)", "Gather node 'z': select's channels must be different"),
        ("a = Relu(x) z = Sub(x, a)", "Sub node 'z'"),
        ("z = Div(one, x)", "dividing by a computed value"),
        ("e = Erf(x) g = Add(e, one) z = Mul(x, g)", "Erf node 'e'"),
        ("z = Erf(x)", "Erf node 'z': supported only as part of a GELU"),
        ("z = Add(x, row)", "one value a channel, not 6"),
        ("a = GlobalAveragePool(x) z = Add(x, a)", "7x6x3, which cannot be added to 1x1x3"),
        ("z = ReduceMean(x)", "only over height and width"),
        ("z = Reshape(x, rows)", "axis 0 is not the channels"),
        ("z = Softmax<axis=1>(x)", "only over classes"),
        ("f = Flatten(x) z = Softmax<axis=0>(f)", "axis 0 is not the channels"),
        (
            "f = Flatten(x) s = Softmax(f) z = MatMul(s, m)",
            "'s': supported only over classes at the end",
        ),
        ("z = Cast<to=7>(x)", "floating-point"),
        ("f = Flatten(x) z = MatMul(f, row)", "only with a matrix of weights"),
        ("z = Conv(x, x)", "input 2 must be stored"),
        ("a = Conv(x, w) z = Sigmoid(a)", "ends in a Sigmoid"),
        ("z = Conv<strides=[0,1]>(x, w)", "stride must be"),
        ("z = Conv<pads=[99999,99999,0,0]>(x, w)", "past the limit"),
        ("k = ConstantOfShape(huge) z = Add(x, k)", "far larger"),
        ("k = Expand(one, huge) z = Add(x, k)", "far larger"),
        ("z = Relu(z)", "nothing gives 'z'"),
    ],
)
def test_what_cannot_be_read_is_named(nodes, words, saved):
    path = saved(network(nodes, row=(6,), rows=[-1, 6], huge=[100_000, 100_000]))
    with pytest.raises(CnnError) as caught:
        opened(path)
    assert caught.value.message.startswith(f"{path}: ")
    assert words in caught.value.message


def test_limits(saved):
    def repeated(node, count):
        middle = " ".join(node.format(index + 1, index) for index in range(count))
        return saved(network(f"t0 = Relu(x) {middle} z = Relu(t{count})"))

    assert opened(repeated("t{} = Add(t{}, x)", 2000)).network.nodes[-3].name == "res2000"
    with pytest.raises(CnnError, match="more than 10,000 nodes"):
        opened(repeated("t{} = Relu(t{})", 10_000))
    with pytest.raises(CnnError, match="past the limit"):
        opened(saved(graph(SCORES, "float[1,3,99999,99999]", **ARRAYS)))
    file = graph(SCORES, m=(126, 4))
    file.graph.initializer[0].dims[1] = 2**40
    with pytest.raises(CnnError, match="stores more than"):
        opened(saved(file))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("ours", [True, False])
def test_damaged_files_load_or_give_an_error(ours, tmp_path):
    layers = "bn, gelu, res(conv(1,1), silu), avgpool(3,2,1,True,True), dropout, flatten"
    file = onnx.load_model_from_string(to_onnx(model_of(between(layers, 1, (4, 4)))))
    if not ours:
        del file.metadata_props[:]
    whole, rng, refused = file.SerializeToString(), random.Random(0), 0
    for _ in range(600):
        data = bytearray(whole[: rng.randrange(len(whole))] if rng.random() < 0.1 else whole)
        for place in rng.sample(range(len(data)), min(rng.randint(1, 2), len(data))):
            data[place] = rng.choice([0, 1, 2, 127, 255, rng.randrange(256)])
        (tmp_path / "m.onnx").write_bytes(data)
        try:
            model = opened(tmp_path / "m.onnx")
        except CnnError:
            refused += 1
        else:
            assert probabilities(model, pixels_for(model, 1)).shape == (1, len(model.labels))
    assert 300 < refused < 600


def test_external_data_is_read_only_from_the_files_own_folder(tmp_path):
    path = tmp_path / "inner" / "m.onnx"
    path.parent.mkdir()
    file = graph(SCORES, m=(126, 4))
    weight = numpy_helper.to_array(file.graph.initializer[0])
    onnx.save(file, path, save_as_external_data=True, location="m.data")
    np.testing.assert_array_equal(opened(path).weights["dense1.weight"], weight.T)

    outside = path.with_suffix(".data").rename(tmp_path / "m.data")
    (path.parent / "link").symlink_to(outside)
    (path.parent / "up").symlink_to(tmp_path)
    for location in ("m.data", "../m.data", str(outside), "link", "up/m.data"):
        file.graph.initializer[0].external_data[0].value = location
        path.write_bytes(file.SerializeToString())
        with pytest.raises(CnnError, match="not a plain file in its folder"):
            opened(path)


def test_external_data_is_read_only_as_far_as_it_is_needed(tmp_path):
    file = graph(SCORES, m=(126, 4))
    weight = numpy_helper.to_array(file.graph.initializer[0])
    onnx.save(file, path := tmp_path / "m.onnx", save_as_external_data=True, location="d")
    del file.graph.initializer[0].external_data[1:]
    path.write_bytes(file.SerializeToString())
    (tmp_path / "d").write_bytes(weight.tobytes() + b"another array")
    np.testing.assert_array_equal(opened(path).weights["dense1.weight"], weight.T)


def test_one_piece_of_external_data_cannot_pass_for_many(tmp_path):
    nodes = " ".join(f"t{n + 1} = MatMul(t{n}, m{n})" for n in range(200))
    file = graph(f"t0 = Relu(x) {nodes} y = Relu(t200)", "float[N,500]")
    (tmp_path / "d").write_bytes(bytes(10**6))
    for n in range(200):
        tensor = file.graph.initializer.add(name=f"m{n}", dims=[500, 500], data_type=1)
        tensor.data_location = tensor.EXTERNAL
        tensor.external_data.add(key="location", value="./" * n + "d")
    (tmp_path / "m.onnx").write_bytes(file.SerializeToString())
    with pytest.raises(CnnError, match="far larger"):
        opened(tmp_path / "m.onnx")


def test_small_files_cannot_ask_for_much(saved):
    twice = "p{0} = Pad(t{0}, ring) t{1} = GlobalAveragePool(p{0})"
    nodes = " ".join(twice.format(n, n + 1) for n in range(30))
    wide = graph(f"t0 = Relu(x) {nodes} y = Flatten(t30)", "float[1,1000000,1,1]", **ARRAYS)
    hollow = network("e = ConstantOfShape(s) z = Add(x, e)", s=[2**40, 3, 0])
    joined = graph(f"y = Concat<axis=1>({', '.join('x' * 1000)})", "float[1,1,1000000,1]")
    for file in wide, hollow, joined:
        with pytest.raises(CnnError, match="far larger"):
            opened(saved(file))


def test_weights_that_are_not_numbers_are_refused(saved):
    with pytest.raises(CnnError, match=r"dense1\.weight holds NaN"):
        opened(saved(graph(SCORES, m=np.full((126, 4), np.nan))))


def test_supplied_preprocessing_comes_before_the_graphs_own(saved):
    file = network("a = Sub(x, c) b = Div(a, half) z = Conv<pads=[1,1,1,1]>(b, w)")
    mean = (120, 110, 100)
    model = opened(
        saved(file), mean=mean, std=(60,), pixel_range=PixelRange(0, 255), framing="crop"
    )
    pixels = pixels_for(model)
    fed = (pixels * 255 - np.float32(mean)[:, None, None]) / 60
    expected = np.exp(log_softmax(np, onnx_runtime(file.SerializeToString(), fed)))
    np.testing.assert_allclose(probabilities(model, pixels), expected, rtol=1e-4)
    assert model.preprocessing.framing == "crop"


def test_assumptions_are_told(saved):
    def told(**overrides):
        events = []
        open_model(str(saved(graph(SCORES, **ARRAYS))), events.append, OnnxOverrides(**overrides))
        return " ".join(event for event in events)

    assert "pixels in 0-1" in told()
    assert "labels 0 to 3" in told()
    assert "pixels" not in told(mean=(0.5,))
    assert not told(pixel_range=PixelRange(0, 1), labels=tuple("abcd"))


@pytest.mark.parametrize(
    ("source", "overrides", "words"),
    [
        ("float[1,3,7,6]", {"labels": ("a", "b")}, "4 classes, and --labels names 2"),
        ("float[1,3,7,6]", {"mean": (0, 0)}, "3 channels, and --mean has 2"),
        ("float[1,3,7,6]", {"mean": (128,)}, "too large for pixels in 0-1"),
        ("float[1,3,7,6]", {"size": (6, 7)}, "7x6x3, which --size cannot change"),
        ("float[N,3,H,W]", {}, "left open"),
        ("float[N,126]", {}, "126 values in a row"),
    ],
)
def test_what_is_supplied_must_fit(source, overrides, words, saved):
    path = saved(graph(SCORES, source, **ARRAYS))
    with pytest.raises(UsageError) as caught:
        opened(path, **overrides)
    assert words in caught.value.message
    assert opened(path, size=(7, 6, 3)).network.input.shape == (7, 6, 3)


@pytest.mark.parametrize("end", ["Identity", "Sigmoid"])
def test_a_single_score_is_two_classes(end, saved):
    file = graph(f"f = Flatten(x) s = MatMul(f, m) y = {end}(s)", m=(126, 1))
    model = opened(saved(file), labels=("no", "yes"))
    pixels = pixels_for(model)
    score = pixels.reshape(3, -1) @ numpy_helper.to_array(file.graph.initializer[0])
    np.testing.assert_allclose(probabilities(model, pixels)[:, 1:], 1 / (1 + np.exp(-score)), 1e-5)


def test_a_model_with_its_own_labels_refuses_others(tmp_path):
    model = model_of(Case("dense"))
    # Each is known by its contents.
    save_model(model, tmp_path / "a.onnx")
    (tmp_path / "b.safetensors").write_bytes(to_onnx(model))
    for name in (tmp_path / "a.onnx", tmp_path / "b.safetensors"):
        assert opened(name).labels == model.labels
        with pytest.raises(UsageError, match="--bgr does not go with"):
            opened(name, bgr=True)
    with pytest.raises(UsageError, match="--labels does not go with resnet18"):
        opened("resnet18", labels=("a",))


def test_an_ordinary_model_does_not_load_onnx(tmp_path):
    save_model(model_of(Case("dense")), tmp_path / "m")
    code = "import sys, cnn_cli.models.sources as s; s.open_model('m', print)"
    code += "; sys.exit('onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.txt", "\ufeffcat\r\n big, dog \r\n\r\n"),
        ("l.csv", 'cat, "big, dog"\n'),
        ("l.json", '["cat", "big, dog"]'),
        ("config.json", '{"id2label": {"1": "big, dog", "0": "cat"}}'),
    ],
)
def test_label_files(name, text, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    assert read_labels(str(tmp_path / name)) == ("cat", "big, dog")


def test_a_missing_label_is_not_skipped(tmp_path):
    (tmp_path / "empty.txt").touch()
    with pytest.raises(CnnError, match="has no labels"):
        read_labels(str(tmp_path / "empty.txt"))
    with pytest.raises(CnnError, match="label 2 is empty"):
        read_labels("cat,,dog")


def test_conformance_cases(public_data, cpu):
    folders = sorted((public_data / "onnx" / "pytorch-converted").iterdir())
    assert len(folders) >= 18
    for folder in folders:
        x, y = (
            numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0" / f"{side}_0.pb"))
            for side in ("input", "output")
        )
        x, y = (np.moveaxis(each, 1, -1) for each in (x, y))
        for backend in (ReferenceBackend(), cpu):
            actual = outputs(trace(OnnxFile(folder / "model.onnx")), x, backend)
            np.testing.assert_allclose(actual.reshape(y.shape), y, 1e-4, 1e-6, err_msg=folder.name)


def test_the_model_zoos_mnist_network(public_data, cpu):
    def idx(name, header):
        data = gzip.decompress((public_data / "mnist" / f"t10k-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header)

    pixels = idx("images-idx3", 16).reshape(-1, 1, 28, 28) / np.float32(255)
    guesses = probabilities(opened(public_data / "onnx" / "mnist-7.onnx"), pixels, cpu).argmax(1)
    assert (guesses == idx("labels-idx1", 8)).sum() == 9890
