import numpy as np

from tests.training.geometric import dots


def test_the_last_rows_of_an_odd_side_are_seen(cnn, tmp_path):
    images, _ = dots(lambda _, column: column, 361)
    # Only the last row tells these classes apart.
    images = images[images[:, -1].any(axis=(1, 2))].repeat(10, axis=0)
    columns = images[:, -1, :, 0].argmax(axis=1)
    np.savez(tmp_path / "edge.npz", x_train=images, y_train=columns, x_test=images, y_test=columns)
    assert "100.00%" in cnn("train", tmp_path / "edge.npz", "--val", 0).out
