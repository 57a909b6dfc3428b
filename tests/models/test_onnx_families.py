"""Each family of classifiers, from both of PyTorch's exporters and from Keras."""

import numpy as np
import onnx
import pytest

from cnn_cli.errors import CnnError
from cnn_cli.models.file import save_model
from cnn_cli.models.onnx.exporting import to_onnx
from cnn_cli.models.onnx.file import OnnxFile
from cnn_cli.models.onnx.tracing import trace
from cnn_cli.models.sources import open_model
from tests.models.onnx_helpers import graph, onnx_runtime, opened, outputs, probabilities

torch = pytest.importorskip("torch")
families = pytest.importorskip("tests.models.torch_families")
pytestmark = pytest.mark.filterwarnings("ignore")

PIXELS = np.random.default_rng(0).random((2, *families.SHAPE), np.float32)
PICTURES = np.ascontiguousarray(PIXELS.transpose(0, 2, 3, 1))
ANY_BATCH = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}


def exported(network, path, **options):
    torch.onnx.export(network, (torch.from_numpy(PIXELS),), path, verbose=False, **options)
    return path


def assert_agrees(path, pixels=PIXELS, peer=None):
    expected = onnx_runtime(peer or path, pixels)
    assert np.ptp(expected, axis=0).max() > 1e-3, "the pictures must matter"
    actual = outputs(trace(OnnxFile(path)), PICTURES)
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("options", [{"opset_version": 14}, {"opset_version": 20, **ANY_BATCH}])
@pytest.mark.parametrize("name", families.FAMILIES)
def test_the_torchscript_exporter(name, options, tmp_path):
    assert_agrees(exported(families.built(name), tmp_path / "m.onnx", dynamo=False, **options))
    # What arrives can be kept in either kind of file.
    model = opened(tmp_path / "m.onnx")
    save_model(model, tmp_path / "kept")
    (tmp_path / "again").write_bytes(to_onnx(model))
    for copy in ("kept", "again"):
        actual = probabilities(opened(tmp_path / copy), PIXELS)
        np.testing.assert_allclose(actual, probabilities(model, PIXELS), atol=1e-6)


def test_the_dynamo_exporter(tmp_path):
    """All in one export, since each takes seconds."""
    pytest.importorskip("onnxscript")
    every = families.side_by_side(*map(families.built, families.FAMILIES)).eval()
    assert_agrees(exported(every, tmp_path / "m.onnx", dynamo=True))


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("convnext", "conv relu conv ln conv gelu conv res gap flatten dense"),
        (
            "torchvision_vit",
            "conv tokens ln attention res ln conv gelu conv res token_pool dense",
        ),
    ],
)
def test_spelled_out_layers_become_single_ones(name, layers, tmp_path):
    path = exported(families.built(name), tmp_path / "m.onnx", dynamo=False, opset_version=14)
    assert [node.op.layer_name for node in opened(path).network.nodes] == layers.split()


def test_train_eval_and_convolve_take_a_transformer(cnn, tmp_path):
    exported(families.built("timm_vit"), "m.onnx", dynamo=False)
    pictures = np.random.default_rng(0).integers(0, 256, (20, 12, 16, 3), np.uint8)
    np.savez("data.npz", x=pictures, y=np.arange(20) % 5)
    np.save("x.npy", pictures[0])
    for line in (
        "eval data.npz -m m.onnx",
        "convolve x.npy -k m.onnx:conv1",
        "train data.npz --from m.onnx --epochs 1 --threads 1 -o tuned.safetensors",
    ):
        assert (done := cnn(*line.split())).status == 0, done.err
    assert "attention1" in cnn("shape", "tuned.safetensors").out


# These follow the files that Keras 3 writes through tf2onnx, node for node.
STEM = """a = Mul(x, shrink) b = Sub(a, one) c = Transpose<perm=[0,3,1,2]>(b) p = Pad(c, ring)
    d = Conv<strides=[2,2]>(p, w) e = Mul(d, gain) f = Add(e, gain)"""
POOLED = "u = GlobalAveragePool(z) v = Squeeze(u, hw) y = MatMul(v, head)"
NORM = """m = ReduceMean<axes=[{0}]>({1}) g = Sub({1}, m) h = Mul(g, g)
    i = ReduceMean<axes=[{0}]>(h) j = ReduceMean<axes=[{0}]>(g) k = Mul(j, j) l = Sub(i, k)
    n = Max(l, zero) o = Add(n, eps) q = Sqrt(o) r = Reciprocal(q) s = Mul(r, {2}) t = Mul(g, s)
    normed = Add(t, {2})"""
KERAS = {
    "mobilenet_v3": f"""g = Add(f, three) h = Clip(g, zero, six) i = Mul(h, sixth) j = Mul(f, i)
        k = GlobalAveragePool(j) l = Squeeze(k, hw) m = Reshape(l, pixel) n = Conv(m, mix)
        o = Add(n, three) q = Clip(o, zero, six) r = Mul(q, sixth) z = Mul(j, r) {POOLED}""",
    "densenet": f"""g = Relu(f) h = Mul(g, gain) i = Add(h, gain) j = Relu(i)
        k = Concat<axis=1>(g, j) z = Conv(k, narrow) {POOLED}""",
    "layer norm": f"{NORM.format(1, 'f', 'gain')} z = Tanh(normed) {POOLED}",
    "convnext": f"""last = Transpose<perm=[0,2,3,1]>(f) {NORM.format(3, "last", "row")}
        sides = Shape(normed) flat = Reshape(normed, rows) wide = MatMul(flat, square)
        back = Reshape(wide, sides) halved = Mul(half, back) minus = Neg(back)
        inner = Mul(minus, root) tail = Erfc(inner) gelu = Mul(halved, tail)
        z = Add(gelu, last) v = ReduceMean<axes=[1,2], keepdims=0>(z) y = MatMul(v, head)""",
    "older layer norm": f"""m = ReduceMean<axes=[1]>(f) g = Sub(f, m) h = Mul(g, g)
        i = ReduceMean<axes=[1]>(h) o = Add(i, eps) q = Sqrt(o) r = Reciprocal(q) s = Mul(r, gain)
        j = Mul(f, s) k = Mul(m, s) l = Sub(gain, k) z = Add(j, l) {POOLED}""",
    "flatten": """g = Transpose<perm=[0,2,3,1]>(f) h = Pad(g, frame) i = Reshape(h, vector)
        y = MatMul(i, long)""",
}
ARRAYS = {
    **{"zero": 0.0, "one": 1.0, "three": 3.0, "six": 6.0, "sixth": 1 / 6, "half": 0.5},
    **{"root": 0.5**0.5, "eps": 1e-3, "shrink": 2.0, "hw": [2, 3], "rows": [-1, 4]},
    **{"ring": [0, 0, 0, 0, 0, 0, 1, 1], "frame": [0, 1, 0, 0, 0, 0, 2, 0], "vector": [-1, 280]},
    **{"pixel": [-1, 4, 1, 1], "w": (4, 3, 3, 3), "gain": (1, 4, 1, 1), "mix": (4, 4, 1, 1)},
    **{"narrow": (4, 8, 1, 1), "head": (4, 5), "long": (280, 5), "row": (4,), "square": (4, 4)},
}


def keras_file(path, nodes, **changes):
    onnx.save(graph(f"{STEM} {nodes}", "float[N,12,16,3]", 15, **ARRAYS | changes), path)
    return path


@pytest.mark.parametrize("name", KERAS)
def test_channels_last(name, tmp_path):
    # ONNX Runtime does not know the Erfc that Keras writes.
    standard = KERAS[name].replace("tail = Erfc(inner)", "erf = Erf(inner) tail = Sub(one, erf)")
    peer = keras_file(tmp_path / "peer.onnx", standard)
    assert_agrees(keras_file(tmp_path / "m.onnx", KERAS[name]), PICTURES, peer)


@pytest.mark.parametrize("sides", [(12, 16, 3), (12, 48)])
def test_a_picture_that_is_only_flattened_has_its_channels_last(sides, tmp_path):
    file = graph("f = Flatten(x) y = MatMul(f, m)", f"float{[2, *sides]}", m=(576, 5))
    onnx.save(file, path := tmp_path / "m.onnx")
    assert opened(path).network.input.shape == (*sides, 1)[:3]
    assert_agrees(path, PICTURES.reshape(-1, *sides))


def test_a_graph_that_divides_by_255_is_given_0_to_255(tmp_path):
    path, told = keras_file(tmp_path / "m.onnx", KERAS["flatten"], shrink=1 / 255), []
    actual = probabilities(open_model(str(path), told.append), PIXELS)
    expected = torch.from_numpy(onnx_runtime(path, PICTURES * 255)).softmax(1)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert "pixels in 0-255" in told[0]


@pytest.mark.parametrize(
    ("mix", "words"),
    [
        (lambda q, k, v: (q @ k).softmax(-2) @ v, "Softmax node"),
        (lambda q, k, v: (q @ k).log_softmax(-1) @ v, "MatMul node"),
        (lambda q, k, v: (q @ k).softmax(-1).transpose(2, 3) @ v, "MatMul node"),
        (lambda q, k, v: (q @ k + torch.eye(13)).softmax(-1) @ v, "Add node"),
        (lambda q, k, v: (q @ k * torch.arange(13)).softmax(-1) @ v, "MatMul node"),
        (lambda q, k, v: (q @ k).softmax(-1) @ v.flip(2), "cut or moved"),
        (lambda q, k, v: (q @ k.tanh()).softmax(-1) @ v, "straight from a linear layer"),
        (lambda q, k, v: (q @ k[..., 1:]).softmax(-1) @ v[:, :, 1:], "cut or moved"),
    ],
)
def test_other_kinds_of_attention_are_refused(mix, words, tmp_path):
    def attend(x, joint):
        query, key, value = joint(x).reshape(-1, 13, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind()
        return mix(query, key.transpose(2, 3), value).transpose(1, 2).flatten(2)

    network = families.transformer(families.Block(attend, torch.nn.Linear(8, 24)), torch.tanh)
    with pytest.raises(CnnError) as caught:
        opened(exported(network, tmp_path / "m.onnx", dynamo=False))
    assert words in caught.value.message
