"""The loss. A program takes ROWS images, with all their logits."""

import triton
import triton.language as tl


@triton.jit
def cross_entropy(
    x: tl.tensor,
    dx: tl.tensor,
    labels: tl.tensor,
    order: tl.tensor,
    losses: tl.tensor,
    hits: tl.tensor,
    cursor: tl.tensor,
    SMOOTHING: tl.constexpr,
    IMAGES: tl.constexpr,
    CLASSES: tl.constexpr,
    PITCH: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Records each image's loss and whether it was right, and writes the gradient."""
    image, label = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, LANES)[None, :]
    sample, exists, real = tl.load(cursor) * IMAGES + image, image < IMAGES, label < CLASSES
    at = image[:, None] * PITCH + label
    values = tl.load(x + at, exists[:, None] & real, other=0).to(tl.float32)
    right = tl.load(labels + tl.load(order + sample, exists, other=0))
    highest, best = tl.max(tl.where(real, values, -float("inf")), 1, return_indices=True)
    values -= highest[:, None]
    odds = tl.where(real, tl.exp(values), 0.0)
    total = tl.sum(odds, 1)
    target = tl.where(real, SMOOTHING / CLASSES, 0.0)
    target += tl.where(label == right[:, None], 1.0 - SMOOTHING, 0.0)
    tl.store(losses + sample, tl.log(total) - tl.sum(target * values, 1), exists)
    tl.store(hits + sample, tl.where(best == right, 1.0, 0.0), exists)
    tl.store(dx + at, (odds / total[:, None] - target) / IMAGES, exists[:, None] & (label < PITCH))
