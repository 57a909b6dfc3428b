"""The back end that a job gets: on a GPU, the tuned one only after it has passed a check there."""

from collections.abc import Callable

from cnn_cli.backends.devices import array_module
from cnn_cli.backends.plan import Backend
from cnn_cli.backends.reference import ReferenceBackend
from cnn_cli.backends.select import tuned_backend


def choose_backend(
    *, gpu: bool, threads: int | None, precision: str, notify: Callable[[str], None]
) -> Backend:
    """`notify` hears of anything that takes a while."""
    if gpu:
        from cnn_cli.backends.cuda.approval import is_approved
        from cnn_cli.runtime.self_check import tuned_step_is_right

        if not is_approved(cupy := array_module(gpu), "network", tuned_step_is_right, notify):
            return ReferenceBackend(cupy)
    return tuned_backend(gpu=gpu, threads=threads, precision=precision, notify=notify)
