"""A data set that a tiny network learns in a moment."""

import numpy as np


def bars(count, seed=0, channels=1):
    """Noise with a bright row, a bright column or neither."""
    rng = np.random.default_rng(seed)
    images, labels = (
        rng.integers(90, size=(count, 10, 10, channels), dtype=np.uint8),
        np.arange(count) % 3,
    )
    images[labels == 0, 4], images[labels == 1, :, 5] = 255, 255
    return images, labels


def save_bars(path, count=120, seed=0, **arrays):
    (x_train, y_train), (x_test, y_test) = bars(count, seed), bars(30, seed=1)
    whole = {"x_train": x_train, "y_train": y_train, "x_test": x_test, "y_test": y_test}
    np.savez(path, **whole | arrays)
