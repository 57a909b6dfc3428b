"""Every layer on every back end, against PyTorch and against finite differences."""

from functools import cache

import numpy as np
import pytest

from cnn_cli.graph.ops.losses import log_softmax
from cnn_cli.runtime.forward import ForwardPass
from cnn_cli.runtime.trainer import OptimizerConfig
from cnn_cli.runtime.weights import to_store
from cnn_cli.training.augmentation.warps import Augmentation, draw_warps
from tests.backends.cases import CASES, DROPOUT_CASES, FLOAT64, Case, assert_close, between

TOLERANCE = 1e-4


def in_torch(case):
    torch = pytest.importorskip("torch")
    from tests.torch_network import with_weights

    module, tensors = with_weights(case.network, case.weights)
    x = torch.from_numpy(case.images).double().permute(0, 3, 1, 2)

    def losses():
        logits, labels = module(x).flatten(1), torch.from_numpy(case.labels).long()
        return torch.nn.functional.cross_entropy(
            logits, labels, reduction="none", label_smoothing=0.1
        ), logits

    return torch, module, tensors, losses


def as_arrays(tensors):
    return {name: tensor.detach().numpy() for name, tensor in tensors.items()}


@cache
def torch_results(case):
    _, module, tensors, losses = in_torch(case)
    module.eval()
    scores = losses()[1].log_softmax(1).detach().numpy()
    module.train()
    each, logits = losses()
    each.mean().backward()
    gradients = as_arrays({name: it.grad for name, it in tensors.items() if it.requires_grad})
    hits = logits.argmax(1).numpy() == case.labels
    return scores, each.detach().numpy(), hits, gradients, as_arrays(tensors)


@pytest.fixture(scope="module")
def steps():
    return {}


@pytest.fixture
def step(case, backend, backend_name, steps):
    """Taken once for both tests, because Triton's interpreter is slow."""
    if (case, backend_name) not in steps:
        steps[case, backend_name] = case.train(backend)._replace(program=None)
    return steps[case, backend_name]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_gradients_match_pytorch(case, backend, step):
    scores, losses, hits, gradients, weights = torch_results(case)
    assert_close(case.log_probabilities(backend), scores, TOLERANCE)
    assert_close(step.losses, losses, TOLERANCE)
    assert step.hits.tolist() == hits.tolist()
    assert_close(step.gradients, gradients, TOLERANCE)
    assert_close(step.weights, weights, TOLERANCE)


@cache
def finite_differences(case):
    """For each parameter, a random direction and the float64 loss's slope along it."""
    rng, weights, slopes = np.random.default_rng(4), case.weights, {}
    for name in (parameter.name for parameter in case.network.parameters if parameter.trained):
        direction = rng.standard_normal(weights[name].shape)
        direction /= np.linalg.norm(direction)
        ahead, behind = (
            case.train(
                FLOAT64, weights=weights | {name: weights[name] + nudge * direction}
            ).losses.mean()
            for nudge in (1e-6, -1e-6)
        )
        slopes[name] = direction, (ahead - behind) / 2e-6
    return slopes


@pytest.mark.parametrize("case", CASES + DROPOUT_CASES, ids=str)
def test_gradients_match_finite_differences(case, step):
    gradients = step.gradients
    scale = float(max(map(np.linalg.norm, gradients.values())))
    for name, (direction, slope) in finite_differences(case).items():
        assert np.vdot(gradients[name], direction) == pytest.approx(slope, abs=2e-5 * scale), name


def test_dropout_keeps_the_stated_share_and_the_mean(backend):
    # With these weights the first logit is the mean of what dropout lets through.
    case = Case("dropout(0.3), dense", (40, 40, 3), batch=4)
    weights = {
        "dense1.weight": np.zeros((5, 4800), np.float32),
        "dense1.bias": np.zeros(5, np.float32),
    }
    step = case.train(backend, weights=weights, images=np.ones((4, 40, 40, 3), np.float32))
    passed = step.gradients["dense1.weight"] / step.gradients["dense1.bias"][:, None]
    never = next(label for label in range(5) if label not in case.labels)
    kept = passed[never] * 0.7 * 4
    assert np.allclose(kept, np.round(kept), atol=1e-3)
    assert kept.mean() / 4 == pytest.approx(0.7, abs=0.015)
    assert kept.var() == pytest.approx(4 * 0.7 * 0.3, rel=0.1)


def test_dropout_changes_every_step_and_is_off_when_predicting(backend):
    case = between("dropout(0.5)")
    first, second = case.train(backend, steps=2).losses.reshape(2, -1)
    assert not np.allclose(first, second)
    without = between("dropout(0)").log_probabilities(FLOAT64)
    assert_close(case.log_probabilities(backend), without, TOLERANCE)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_updates_match_pytorch(optimizer, backend):
    case = Case("conv(9,3,bias=False), bn, tanh, conv(17,2), tanh, dense")
    torch, _, tensors, losses = in_torch(case)
    trained = [tensor for tensor in tensors.values() if tensor.requires_grad]
    groups = [
        {"params": [it for it in trained if it.ndim > 1], "weight_decay": 0.3},
        {"params": [it for it in trained if it.ndim == 1], "weight_decay": 0},
    ]
    if optimizer == "sgd":
        peer = torch.optim.SGD(groups, 0.01, momentum=0.9, nesterov=True)
    else:
        peer = torch.optim.AdamW(groups, 0.01, betas=(0.9, 0.99))
    for _ in range(4):
        peer.zero_grad()
        losses()[0].mean().backward()
        peer.step()
    step = case.train(backend, rule=OptimizerConfig(optimizer, 0.3, 0.99), steps=4, rate=0.01)
    assert_close(step.weights, as_arrays(tensors), TOLERANCE)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_augmentation_matches_scipy(dtype, backend):
    from scipy.ndimage import affine_transform

    case, rng = Case("conv(4,3), dense", (9, 12, 3)), np.random.default_rng(5)
    images = rng.integers(4, size=case.images.shape).astype(dtype)
    warps = draw_warps(Augmentation(0.5, 3, 30, 0.2, 0.2), (9, 12), case.batch, rng)
    warped = np.zeros(images.shape, np.float32)
    for index, channel in np.ndindex(case.batch, 3):
        plane, matrix = images[index, ..., channel].astype(float), warps[index].reshape(2, 3)
        warped[index, ..., channel] = affine_transform(plane, matrix, order=1, mode="nearest")
    expected = case.train(FLOAT64, images=warped).gradients
    assert_close(case.train(backend, images=images, warps=warps).gradients, expected, TOLERANCE)


@pytest.mark.parametrize("cut", [1, 3, 4])
def test_a_network_cut_in_two_gives_the_same_scores(backend, cut):
    case = Case("conv(19,3), bn, relu, res(conv(19,1), bn), gap, dense")
    values, rows = case.images, np.array([4, 0, 2])
    for part in (network := case.network).split(network.cuts()[cut]):
        ones = backend.xp.ones(part.input.shape.channels, backend.dtype)
        store = to_store(part, case.weights, backend)
        forward_pass = ForwardPass(values, part, store, backend, (ones, 0 * ones), batch=2)
        values = forward_pass.outputs().reshape(-1, *part.output.shape).copy()
    assert_close(
        log_softmax(np, forward_pass.outputs(rows)), case.log_probabilities(FLOAT64)[rows], 1e-5
    )
