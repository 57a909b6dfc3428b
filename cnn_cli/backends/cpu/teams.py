"""With fewer images than threads, a team of threads divides each call for one image."""

from typing import Any

import numpy as np

from cnn_cli.backends.cpu.calls import Call, Within
from cnn_cli.backends.cpu.layout import JOB_WORDS, QUAD_WORDS, share
from cnn_cli.backends.plan import Plan

_MACS_A_THREAD = 20_000_000
_LARGEST_TEAM = 8
"""With less work or more threads than these, waiting for each other costs more than it saves."""


def team_size(plan: Plan, threads: int) -> int:
    """Only a forward pass is divided: the backward kernels add to sums that parts would share."""
    worth = min(threads // plan.batch, plan.network.macs // _MACS_A_THREAD, _LARGEST_TEAM)
    return 1 if plan.training else max(worth, 1)


def _division(kernel: str, arguments: dict[str, Any]) -> tuple[str, dict[str, int]] | None:
    """The argument that counts independent items, and how far others move for each of them."""
    if arguments.get("accumulate") or arguments.get("images", 1) > 1:
        return None
    pitch = arguments.get("pitch", 0)
    match kernel:
        # Each thread then reads only its own part of the weights.
        case "product" if arguments["rows"] < 8 * arguments["job_count"]:
            return "job_count", {"jobs": JOB_WORDS}
        case "product":
            return "rows", {"a_rows": 1, "c_rows": 1}
        case "depthwise":
            return "count", {"quads": QUAD_WORDS}
        case "activate" | "layer_norm":
            return "pixels", {"x": pitch, "y": pitch}
        case "multiply" if arguments["gates"] == 1:
            return "pixels", {"x": pitch, "y": pitch}
        case "add":
            return "pixels", {"left": pitch, "right": pitch, "target": pitch}
        case "copy_channels":
            return "pixels", {side: arguments[f"{side}_pitch"] for side in ("source", "target")}
        case "max_pool":
            return "windows", {"starts": 1, "y": pitch, "winners": pitch}
        case "softmax":
            return "panels", {"x": arguments["rows"] * pitch}
        case "shuffle":
            return "rows", {"source_rows": 1, "target_rows": 1}
        case _ if kernel.startswith("winograd"):
            return "tiles", {"source_tiles": 1, "target_tiles": 1}
    return None


def member_calls(calls: list[Call], member: int, size: int, barrier: Call) -> list[Call]:
    """A member's part of `calls`. The first member alone makes those that cannot be divided."""
    if size == 1:
        return calls
    mine: list[Call] = []
    waited = False
    for kernel, arguments in calls:
        if division := _division(kernel, arguments):
            count, steps = division
            items = share(arguments[count], size, member)
            moved = {name: _moved(arguments[name], items.start * steps[name]) for name in steps}
            part = Call(kernel, arguments | moved | {count: len(items)})
            mine += [part, barrier] if waited else [barrier, part, barrier]
        elif member == 0:
            mine.append(Call(kernel, arguments))
        waited = bool(division)
    return mine


def _moved(memory: Any, items: int) -> Any:
    return memory.ravel()[items:] if isinstance(memory, np.ndarray) else Within(memory, items)
