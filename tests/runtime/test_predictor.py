import numpy as np
import pytest
from scipy.special import softmax

from cnn_cli.graph.tensors import Shape
from cnn_cli.inference.heatmaps import last_map
from cnn_cli.models.model import Model, Preprocessing
from cnn_cli.nn.grammar import parse
from cnn_cli.nn.layers import build
from cnn_cli.nn.presets import resolve
from cnn_cli.runtime.predictor import Predictor, batch_size, numpy_is_quicker
from cnn_cli.runtime.probe import contributions, trace
from cnn_cli.tasks.task import Classification

PHOTO = Shape(224, 224, 3)


def random_model(layers, shape, rng):
    network = build(parse(layers), shape, 4)
    weights = {
        name: (rng.uniform(0.5, 2, shape) if role == "variance" else rng.normal(0, 0.4, shape))
        for name, shape, role in network.parameters
    }
    weights = {name: array.astype(np.float32) for name, array in weights.items()}
    steps = Preprocessing((0.5,) * shape.channels, (0.25,) * shape.channels, 255, "resize")
    return Model(network, weights, Classification(tuple("abcd")), steps, "nothing")


@pytest.mark.parametrize("expected", [3, 10**9])
def test_eight_bit_and_float_pixels_mix_over_several_batches(expected):
    rng = np.random.default_rng(0)
    model = random_model("gap, dense", Shape(5, 6, 3), rng)
    pixels = rng.integers(256, size=(131, 5, 6, 3), dtype=np.uint8)
    means = (pixels.mean(axis=(1, 2)) / 255 - 0.5) / 0.25
    right = softmax(means @ model.weights["dense1.weight"].T + model.weights["dense1.bias"], axis=1)
    predictor = Predictor(model, gpu=False, threads=2, expected=expected)
    mixed = [each if index % 2 else each / np.float32(255) for index, each in enumerate(pixels)]
    for given in (pixels, mixed):
        np.testing.assert_allclose(predictor.predictions(given), right, atol=1e-5)


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_one_photo_needs_no_compiled_kernels(name):
    network = build(resolve(name, PHOTO), PHOTO, 1000)
    assert numpy_is_quicker(network, 1)
    assert not numpy_is_quicker(network, 10)


def test_a_job_is_cut_into_equal_batches_except_on_a_gpu():
    assert [batch_size(PHOTO, count, False, 2) for count in (0, 1, 33, 6400)] == [1, 1, 17, 32]
    assert batch_size(PHOTO, 1, True, 2) == batch_size(PHOTO, 999, True, 8)


@pytest.mark.parametrize("expected", [1, 10**6], ids=["numpy", "tuned"])
def test_a_cut_gives_the_map_there_and_the_same_probabilities(expected):
    rng = np.random.default_rng(0)
    layers = "conv(5,3), bn, relu, res(conv(5,3,pad=1), bn), relu, maxpool(2), flatten, dense"
    model, pixels = random_model(layers, Shape(14, 12, 1), rng), rng.random((14, 12, 1), np.float32)
    (cut, *_), traced = last_map(model.network), {}
    logits = trace(model, pixels, traced.__setitem__).ravel()
    rows, maps = Predictor(model, gpu=False, threads=2, expected=expected, cut=cut).run([pixels])
    assert cut is model.network.cuts()[6]
    np.testing.assert_allclose(maps, [traced[cut]], atol=1e-4)
    np.testing.assert_allclose(rows, [softmax(logits)], atol=1e-5)


def test_contributions_match_finite_differences():
    rng = np.random.default_rng(0)
    layers = "conv(3,3), bn, tanh, res(conv(3,3,pad=1), bn), avgpool(2), flatten, dropout, dense"
    model = random_model(layers, Shape(6, 8, 1), rng)
    pixels = rng.random((6, 8, 1), np.float32)

    def lead(image):
        logits = trace(model, image, lambda *_: None).ravel()
        return logits[2] - logits.mean()

    found = contributions(model, pixels, 2)
    for place in np.ndindex(pixels.shape):
        nudge = np.zeros_like(pixels)
        nudge[place] = 0.01 * (pixels[place] - 0.5)
        slope = (lead(pixels + nudge) - lead(pixels - nudge)) / 0.02
        assert found[place] == pytest.approx(slope, abs=2e-3)


def test_a_transformers_heatmap_is_of_the_tokens_that_enter_its_last_attention():
    arch = "conv(4,4,stride=4), tokens, repeat(2, res(ln, attention(2))), token_pool, dense"
    network = build(parse(arch), Shape(16, 24, 3), 2)
    cut, centres, spacing = last_map(network)
    assert cut is next(node.output for node in network.nodes if node.name == "res1")
    assert (centres.tolist(), spacing) == ([1.5, 1.5], (4, 4))
    assert cut.as_map(np.arange(25).reshape(1, 25, 1))[1, 0] == 7


def test_a_tokens_evidence_is_its_share_of_the_lead_after_a_layer_norm():
    network = build(parse("tokens, ln, token_pool(mean), dense"), Shape(2, 3, 5), 2)
    rng = np.random.default_rng(0)
    weights = {it.name: rng.normal(size=it.shape).astype(np.float32) for it in network.parameters}
    weights["dense1.bias"] *= 0
    model = Model(network, weights, Classification(("a", "b")), Preprocessing.unchanged(5), "")
    head, tokens = model.stages(network.nodes[0].output)[1], rng.normal(size=(1, 7, 5))
    logits = trace(head, tokens, lambda *_: None).ravel()
    assert contributions(head, tokens, 0).sum() == pytest.approx(logits[0] - logits.mean(), 1e-4)
