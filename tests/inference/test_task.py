import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from cnn_cli.errors import CnnError
from cnn_cli.tasks.metrics import Pictures
from cnn_cli.tasks.task import Classification, task_from, task_record

TASK = Classification(("a", "b", "c"))


def test_the_loss_the_output_function_and_the_metrics_agree():
    rng = np.random.default_rng(0)
    logits, targets = rng.normal(size=(40, 3)), rng.integers(3, size=40, dtype=np.int32)
    np.testing.assert_allclose(TASK.predictions(logits), softmax(logits, axis=1))
    losses, hits, _ = TASK.loss(smoothing=0).reference(np, logits[:, None, None], targets)
    np.testing.assert_allclose(losses, -log_softmax(logits, axis=1)[np.arange(40), targets])
    records = TASK.compare(targets, TASK.predictions(logits))
    score = TASK.evaluation("test", records, Pictures(None)).score
    assert score == (pytest.approx(losses.mean()), hits.sum(), 40)


def test_a_task_comes_back_from_its_record():
    assert task_record(TASK) == {"kind": "classify"}
    assert task_from(task_record(TASK), ["a", "b", "c"]) == TASK
    with pytest.raises(CnnError, match="task is one that this cnn lacks"):
        task_from({"kind": "paint"}, ["a"])
