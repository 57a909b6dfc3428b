"""What is particular to the tuned GPU back end: compiling, bfloat16, replay and memory."""

import numpy as np
import pytest

from cnn_cli.backends import code_cache
from cnn_cli.backends.cuda import backend as cuda
from cnn_cli.backends.cuda.compiler import binaries
from cnn_cli.backends.cuda.launch import BFLOAT16, Card
from cnn_cli.backends.cuda.lowering import Lowering
from cnn_cli.backends.reference import ReferenceBackend
from cnn_cli.backends.select import choose_backend
from cnn_cli.parallel.cards import take_card
from cnn_cli.parallel.team import ALONE
from cnn_cli.parallel.threads import run_on_threads
from cnn_cli.runtime.self_check import STEP_CHECK, TRANSFORMER_CHECK, tuned_step_is_right
from cnn_cli.runtime.trainer import OptimizerConfig
from tests.backends.cases import FLOAT64, Case, assert_close
from tests.parallel.short_runs import BATCH, trained

ADAMW = OptimizerConfig("adamw", weight_decay=0.01, second_decay=0.99)
EVERY_KERNEL = STEP_CHECK.case
LARGE = [
    Case(
        "conv(32,3), tanh, conv(64,3), silu, avgpool(2), dense(130), tanh, dense", (28, 28, 1), 67
    ),
    Case(
        "conv(64,3,pad=1), bn, gelu, res(conv(200,3,pad=1), bn, tanh, conv(64,1)), "
        "conv(256,3,stride=2), bn, silu, gap, dense",
        (23, 17, 3),
        batch=129,
    ),
    Case(
        "convt(96,2,stride=2), upsample(2,bilinear), tokens, res(ln, attention(3), scale), "
        "token_pool(both), dense",
        (5, 3, 3),
        batch=33,
    ),
]


class Recorder(ReferenceBackend):
    """Lowers plans for a card without running them."""

    def __init__(self, card, activations):
        super().__init__(np)
        self.card, self.activations, self.launches = card, activations, []

    def compile(self, plan):
        lowering = Lowering(plan, np, self.activations, self.card)
        self.launches += lowering.before + lowering.step + lowering.after
        return super().compile(plan)


@pytest.mark.parametrize(
    ("card", "activations"),
    [(Card(80, 108, 99 * 1024), np.float32), (Card(90, 132, 227 * 1024), BFLOAT16)],
    ids=["sm_80", "sm_90"],
)
def test_every_kernel_compiles_once(card, activations, tmp_path, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(code_cache, "folder", lambda: tmp_path)
    recorder, announcements = Recorder(card, activations), []
    EVERY_KERNEL.train(recorder, rule=ADAMW, warps=np.tile([1.0, 0, 0, 0, 1, 0], (8, 1)))
    TRANSFORMER_CHECK.case.train(recorder)
    Case("conv(5,1), relu6, leakyrelu, hardsigmoid, hardswish").log_probabilities(recorder)
    variants = {launch.variant for launch in recorder.launches}
    assert {variant.kernel for variant in variants} == {
        *("convolve", "weight_gradient", "channel_sums", "activate", "norm_gradients"),
        *("activate_back", "clear", "add", "gather", "scatter", "drop", "load_images"),
        *("update", "advance", "cross_entropy", "record", "copy_channels"),
        *("multiply", "gate_gradient", "layer_norm", "layer_norm_back", "mix", "tokens"),
        *("attend", "attend_back"),
    }
    first, again = (
        binaries(variants, card.capability, lambda: announcements.append(1)) for _ in "12"
    )
    assert first == again
    assert first.keys() == variants
    assert len(announcements) == 1
    assert all(it.cubin.startswith(b"\x7fELF") for it in first.values())
    assert max(it.shared for it in first.values()) <= card.shared_bytes


def test_a_small_network_trains_under_the_interpreter(interpreter):
    case = Case("conv(8,3), bn, relu, maxpool(2), dense", (6, 6, 1), batch=6)
    settings = {"rule": ADAMW, "steps": 8, "rate": 0.05}
    losses = case.train(interpreter(np.float32), **settings).losses
    assert losses[-6:].mean() < losses[:6].mean() / 2
    assert_close(losses, case.train(FLOAT64, **settings).losses, 1e-3)


def test_an_old_card_gets_the_reference_and_a_notice(strict_cupy):
    notices = []
    backend = choose_backend(
        gpu=True, threads=None, precision="auto", check=tuned_step_is_right, notify=notices.append
    )
    EVERY_KERNEL.train(backend)
    assert strict_cupy.calls
    assert "sm_75" in notices[0]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 3e-2)])
@pytest.mark.parametrize("case", LARGE, ids=str)
def test_layers_that_fill_the_card_match_the_reference(cupy, case, precision, tolerance):
    backend, exact = cuda.CudaBackend(cupy, precision, print), ReferenceBackend(cupy, np.float64)
    assert_close(case.log_probabilities(backend), case.log_probabilities(exact), tolerance)
    step, expected = (case.train(it, steps=3, rate=0.001) for it in (backend, exact))
    assert_close(step.losses, expected.losses, tolerance)
    assert_close(step.gradients, expected.gradients, tolerance)
    assert_close(step.weights, expected.weights, tolerance)


def test_data_that_does_not_fit_is_read_from_pinned_memory(cupy, monkeypatch):
    monkeypatch.setattr(cuda, "_DATA_SHARE", 0)
    backend = cuda.CudaBackend(cupy, "fp32", print)
    held = backend.hold(EVERY_KERNEL.images)
    assert cupy.cuda.runtime.pointerGetAttributes(held.data.ptr).hostPointer
    assert_close(EVERY_KERNEL.train(backend).gradients, EVERY_KERNEL.train(FLOAT64).gradients, 1e-4)


def test_two_workers_share_their_gradients_under_the_interpreter(interpreter):
    def weights(team, backend):
        return trained(team, backend, BATCH, 2, "conv(4,3), tanh, maxpool(2), dense")[0]

    together = run_on_threads(lambda team: weights(team, interpreter(np.float32)), 2)
    assert_close(together, weights(ALONE, FLOAT64), 1e-5)


def test_two_workers_share_their_gradients_on_real_cards(cupy):
    def gradients(team):
        take_card(team)
        return trained(team, cuda.CudaBackend(cupy, "fp32", print), BATCH, 1)[1]

    assert_close(run_on_threads(gradients, 2), gradients(ALONE), 1e-4)
