"""A back end runs an op that it has, or one that names such an op, and refuses any other."""

from dataclasses import dataclass

import pytest

from cnn_cli.backends.reference import ReferenceBackend
from cnn_cli.errors import CnnError
from cnn_cli.graph.ops import Op
from cnn_cli.graph.ops.activations import Activation, Relu
from cnn_cli.graph.ops.linear import Conv, Dense
from cnn_cli.graph.ops.losses import Loss
from cnn_cli.graph.ops.pooling import MaxPool
from cnn_cli.graph.tensors import Shape
from cnn_cli.models.onnx.exporting import to_onnx
from cnn_cli.nn.layers import build
from cnn_cli.runtime import check_cases
from tests.backends.cases import CLASSES, FLOAT64, Case, assert_close
from tests.models.onnx_helpers import model_of


class Unknown(Op):
    layer_name = "unknown"


class UnknownActivation(Activation):
    layer_name = "unknown"


class ChangedRelu(Relu):
    def curve(self, xp, x):
        raise NotImplementedError


class PoolTwice(Op):
    layer_name = "twice"

    def parts(self, x):
        return {"first": MaxPool(2), "second": MaxPool(2)}


@dataclass(frozen=True)
class Around(Case):
    op: Op = None

    @property
    def network(self):
        return build([Conv(4, 1), self.op, Dense()], Shape(*self.shape), CLASSES)


def refused(backend):
    is_reference = type(backend) is ReferenceBackend
    return (
        pytest.raises(NotImplementedError)
        if is_reference
        else pytest.raises(CnnError, match="no kernel")
    )


@pytest.mark.parametrize("op", [Unknown(), UnknownActivation(), ChangedRelu()], ids=str)
def test_an_unknown_op_is_refused(op, backend):
    with refused(backend):
        Around("", op=op).log_probabilities(backend)
    with refused(backend):
        Around("", op=op).train(backend)


def test_an_unknown_loss_is_refused(backend, monkeypatch):
    monkeypatch.setattr(check_cases, "LOSS", Loss())
    with refused(backend):
        Case("dense").train(backend)


def test_an_op_without_an_onnx_form_is_not_exported():
    with pytest.raises(NotImplementedError, match="no ONNX form"):
        to_onnx(model_of(Around("", op=Unknown())))


def test_an_op_that_is_made_of_others_runs_everywhere(backend):
    case, same = Around("", op=PoolTwice()), Case("conv(4,1), maxpool(2), maxpool(2), dense")
    assert_close(case.train(backend).gradients, same.train(FLOAT64).gradients, 1e-4)
    assert b"twice1.second" in to_onnx(model_of(case))
