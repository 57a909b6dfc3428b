"""Averaging gradients over a team: by NCCL between GPUs, else by the team's own sum."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cnn_cli.backends.devices import Array, copy_in, to_host
from cnn_cli.parallel.team import Team


def averaging(team: Team, xp: Any, batch: int) -> Callable[[Array], None] | None:
    """For `TrainBuffers.combine`. Each worker's gradient is weighted by its share of the batch."""
    if team.size == 1:
        return None
    mine = team.share(batch)
    weight = (mine.stop - mine.start) / batch
    add_up = team.add_up if xp is np else _nccl_sum(team, xp) or partial(_sum_on_host, team)

    def combine(gradients: Array) -> None:
        gradients *= weight
        add_up(gradients)

    return combine


def _sum_on_host(team: Team, array: Array) -> None:
    values = to_host(array)
    team.add_up(values)
    copy_in(array, values)


def _nccl_sum(team: Team, cupy: Any) -> Callable[[Array], None] | None:
    """None unless every worker has NCCL and, as it requires, a card of its own."""
    import socket

    try:
        from cupy.cuda import nccl
    except ImportError:
        nccl = None
    card = socket.gethostname(), cupy.cuda.Device().pci_bus_id
    cards = team.gather(card if nccl and nccl.available else None)
    if None in cards or len(set(cards)) < team.size:
        return None
    name = team.broadcast(nccl.get_unique_id() if team.leads else None)
    communicator = nccl.NcclCommunicator(team.size, name, team.rank)
    team.on_failure(communicator.abort)

    def add_up(array: Array) -> None:
        at, stream = array.data.ptr, cupy.cuda.get_current_stream().ptr
        communicator.allReduce(at, at, array.size, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, stream)

    return add_up
