"""Downloads, from a server on this machine."""

import gzip
import hashlib
import io
import tarfile
from pathlib import Path

import numpy as np
import pytest

from cnn_cli.data.datasets import find_dataset
from cnn_cli.data.datasets.named import NAMED
from cnn_cli.errors import CnnError
from cnn_cli.progress import Progress
from tests.data.test_datasets import idx
from tests.io.web_server import serving

IMAGES = np.random.default_rng(0).integers(0, 256, (100, 32, 32), np.uint8)
LABELS = np.arange(100) % 10


def archive():
    records = np.column_stack([LABELS, *[IMAGES.reshape(100, -1)] * 3]).astype(np.uint8).tobytes()
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as packed:
        for name in "data_batch_1.bin", "test_batch.bin":
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(records)
            packed.addfile(member, io.BytesIO(records))
    return stream.getvalue()


FILES = {
    "cifar-10-binary.tar.gz": archive(),
    **{
        name: gzip.compress(idx(IMAGES if "images" in name else LABELS))
        for name in NAMED["mnist"].checksums
    },
}


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    def answer(path):
        body = FILES[path[1:]]
        fault = server.faults.pop(0) if server.faults else None
        sent = {"busy": b"", "cut": body[:99], "wrong": body[::-1], None: body}[fault]
        return 503 if fault == "busy" else 200, {"Content-Length": len(body)}, sent

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path / "cache")
    with serving(monkeypatch, answer) as server:
        server.faults = []
        for name, source in NAMED.items():
            sums = {
                file: f"md5:{hashlib.md5(FILES[file]).hexdigest()}" for file in source.checksums
            }
            local = source._replace(address=f"{server.address}/", checksums=sums)
            monkeypatch.setitem(NAMED, name, local)
        yield server


@pytest.mark.parametrize(
    ("name", "second"), [("mnist", "1"), ("fashion-mnist", "Trouser"), ("cifar10", "1")]
)
def test_a_named_set_is_downloaded_once(server, name, second):
    told = []
    data = find_dataset(name, told.append)
    np.testing.assert_array_equal(data.test.images[..., 0], IMAGES)
    assert data.labels[data.train.targets[1]] == second
    shares = [event.done / event.total for event in told if isinstance(event, Progress)]
    assert 0 < shares[0] < shares[-1] == 1
    told.clear()
    find_dataset(name, told.append)
    assert (len(server.asked), told) == (len(NAMED[name].checksums), [])


def test_faults_are_retried_and_a_damaged_copy_is_replaced(server):
    server.faults = ["cut", "wrong"]
    find_dataset("cifar10", print)
    Path("cache/datasets/cifar10/cifar-10-binary.tar.gz").write_bytes(b"damaged")
    assert len(find_dataset("cifar10", print).train) == 100
    assert len(server.asked) == 4


@pytest.mark.parametrize(
    ("fault", "words"), [("busy", "503"), ("cut", "connection"), ("wrong", "checksum")]
)
def test_a_failure_says_where_to_put_the_files(server, tmp_path, fault, words):
    server.faults = [fault] * 3
    with pytest.raises(CnnError, match=words) as caught:
        find_dataset("mnist", print)
    folder = tmp_path / "cache" / "datasets" / "mnist"
    assert str(folder) in caught.value.hint
    assert not list(folder.iterdir())
    for name in NAMED["mnist"].checksums:
        assert name in caught.value.hint
        (folder / name).write_bytes(FILES[name])
    assert (len(find_dataset("mnist", print).train), len(server.asked)) == (100, 3)


@pytest.mark.parametrize("damage", ["cut, with the server down", "a folder", "under a file"])
def test_a_cache_that_cannot_be_mended_is_not_used(server, damage):
    file = Path("cache/datasets/cifar10/cifar-10-binary.tar.gz")
    if damage == "under a file":
        Path("cache").touch()
    elif damage == "a folder":
        file.mkdir(parents=True)
    else:
        file.parent.mkdir(parents=True)
        file.write_bytes(FILES[file.name][:-9])
        server.faults = ["busy"] * 3
    with pytest.raises(CnnError, match=r"cannot (download|write|make)") as caught:
        find_dataset("cifar10", print)
    assert str(file.parent) in caught.value.message + caught.value.hint


def test_a_path_is_never_a_name(server):
    for name in "ab":
        Path("mnist", name).mkdir(parents=True)
        Path("mnist", name, "1.png").touch()
    for path in "./mnist", "mnist/":
        assert find_dataset(path, print).labels == ("a", "b")
    told = []
    assert not server.asked
    assert len(find_dataset("mnist", told.append).train) == 100
    assert "./mnist" in told[0]
