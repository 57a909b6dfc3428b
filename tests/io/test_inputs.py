from pathlib import Path

import pytest

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.io.files.inputs import gather


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def test_a_folder_is_walked_in_natural_order_without_its_clutter():
    touch("in/img10.png", "in/img2.PNG", "in/A.npy", "in/sub/b.jpg", "in/out/old.png")
    touch("in/.hidden.png", "in/notes.txt", "in/__MACOSX/b.jpg")
    Path("in/sub/loop").symlink_to("..")
    Path("in/sub/above").symlink_to("../..")
    inputs = gather(["in"], outputs=[Path("in/out")])
    relatives = [file.relative.as_posix() for file in inputs.files]
    assert relatives == ["A.npy", "img2.PNG", "img10.png", "sub/b.jpg"]
    assert inputs.skipped == 5


@pytest.mark.parametrize(
    "listing",
    [
        b"a b.png\nc.png\n",
        b"\xef\xbb\xbfa b.png\r\n\r\nc.png",
        b"a b.png\0c.png\0",
        "a b.png\r\nc.png\r\n".encode("utf-16"),
    ],
)
def test_a_list_of_files(listing):
    Path("list").write_bytes(listing)
    assert [file.name for file in gather([], "list").files] == ["a b.png", "c.png"]


def test_bad_inputs_fail_when_read_so_that_a_batch_goes_on():
    touch("photo.png", "empty/notes.txt")
    missing, empty = gather(["phoot.png", "empty"]).files
    with pytest.raises(CnnError, match="does not exist") as caught:
        missing.read()
    assert caught.value.hint == "Did you mean 'photo.png'?"
    with pytest.raises(CnnError, match="empty holds no pictures"):
        empty.read()


def test_a_long_list_of_missing_files_costs_no_search():
    touch("photo.png")
    with pytest.raises(CnnError, match="does not exist") as caught:
        gather(["phoot.png"] * 100).files[0].read()
    assert not caught.value.hint


def test_wildcards_are_expanded_only_on_windows(monkeypatch):
    touch("a[1]10.png", "a[1]2.png", "a1.png")
    for platform, names in ("linux", ["a[1]*.png"]), ("win32", ["a[1]2.png", "a[1]10.png"]):
        monkeypatch.setattr("sys.platform", platform)
        assert [file.name for file in gather(["a[1]*.png"]).files] == names


def test_stdin_cannot_be_both_an_input_and_the_list():
    with pytest.raises(UsageError, match="only once"):
        gather(["-"], "-")
