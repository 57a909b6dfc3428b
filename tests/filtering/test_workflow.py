"""Where `convolve` and `pool` write, and how they treat batches, banks and pipes."""

import errno
import io
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnn_cli.cli import filter_run
from cnn_cli.filtering import destinations, workflow
from cnn_cli.filtering.rendering import Renderer


def picture(name, level=60):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (8, 6), level).save(name)
    return name


def files(folder="."):
    found = (p for p in Path(folder).rglob("*") if p.is_file() and p.name != ".cnn-results")
    return sorted(p.relative_to(folder).as_posix() for p in found)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["-k", "edge"], ["a_edge.png"]),
        (["-k", "dog:1:2.5", "--then", "1 1"], ["a_dog-1-2.5_custom.png"]),
        (["-k", "edge", "--format", "jpg"], ["a_edge.jpg"]),
        (["-k", "edge", "-o", "out/"], ["out/a.png"]),
        (["-k", "edge", "-k", "blur", "-o", "out/"], ["out/a_blur.png", "out/a_edge.png"]),
        (["-k", "random:3:2"], ["a_random-3-2_1.png", "a_random-3-2_2.png"]),
        (["-k", "edge", "-k", "blur", "--sheet"], ["a_sheet.png"]),
        (["-k", "edge", "-o", os.devnull], []),
    ],
)
def test_names(cnn, options, names):
    assert cnn("convolve", picture("a.png"), *options).status == 0
    assert files() == ["a.png", *names]


def test_a_bank_as_channels_and_as_a_sheet(cnn):
    bank = picture("a.png"), "-k", "2", "-k", "3", "-k", "edge"
    cnn("convolve", *bank, "-o", "maps.npy")
    assert np.load("maps.npy")[0, 0].tolist() == [120, 180, 0]
    cnn("convolve", *bank, "--sheet", "-o", "maps.png")
    sheet = np.asarray(Image.open("maps.png"))
    middle = sheet[len(sheet) // 3]
    assert middle[len(middle) // 6 :: len(middle) // 3].tolist() == [120, 180, 0]
    assert sheet[-20:].min() < 100, "the labels are missing"
    assert cnn("convolve", *bank, "-o", "one.png").status == 2


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_pipe_keeps_the_inputs_format(cnn, suffix):
    data = Path(picture(f"a.{suffix}")).read_bytes()
    doubled = cnn("convolve", "-", "-k", "2", stdin=data).stdout
    result = Image.open(io.BytesIO(cnn("pool", "-", stdin=doubled).stdout))
    assert result.format == Image.open(f"a.{suffix}").format
    assert (result.size, result.getpixel((0, 0))) == ((4, 3), 120)


def test_text_and_arrays_flow_through_pipes(cnn):
    for format in ("txt", "npy"):
        doubled = cnn("convolve", "1 2; 3 4 | 8 7; 6 5", "-k", "2", "--format", format).stdout
        pooled = cnn("pool", "-", "--format", "txt", stdin=doubled)
        assert pooled.out == "# channel 1\n8\n\n# channel 2\n16\n"


def test_a_text_file_prints_or_is_saved_in_the_format_named(cnn):
    Path("m.csv").write_text("1,2\n3,4\n")
    assert cnn("convolve", "m.csv", "-k", "2").out == "2 4\n6 8\n"
    cnn("convolve", "m.csv", "-k", "2", "-o", "n.csv")
    assert Path("n.csv").read_text() == "2,4\n6,8\n"


def test_a_batch_names_the_bad_input_and_does_the_rest(cnn):
    picture("in/a.png"), picture("in/sub/cat[old].jpg")
    Path("in/bad\x1b[2J.png").write_bytes(b"not a picture")
    Path("in/notes.txt").touch()
    outcome = cnn("pool", "in", "-o", "in/out/", "--json", "--threads", 2)
    assert outcome.status == 1
    assert files("in/out") == ["a.png", "sub/cat[old].jpg"]
    records = [json.loads(line) for line in outcome.out.splitlines()]
    assert [record["output"] for record in records] == [
        "in/out/a.png",
        None,
        "in/out/sub/cat[old].jpg",
    ]
    assert "is not a picture" in records[1]["error"]
    assert "bad\\x1b[2J.png" in outcome.err
    assert "wrote 2 files to in/out/; 1 failed; skipped 1" in outcome.err
    assert cnn("pool", "in").status == 2


def test_a_list_of_files_from_stdin(cnn):
    picture("a.png"), picture("b.png")
    assert cnn("pool", "--files-from", "-", "-o", "out/", stdin=b"a.png\0b.png\0").status == 0
    assert files("out") == ["a.png", "b.png"]


def test_a_derived_name_keeps_other_contents(cnn):
    command = "convolve", picture("a.png"), "-k", "blur"
    assert cnn(*command).status == cnn(*command).status == 0
    ours = Path("a_blur.png").read_bytes()
    Path("a_blur.png").write_bytes(b"precious")
    assert cnn(*command).status == 1
    assert cnn(*command, "--skip-existing").status == 0
    assert Path("a_blur.png").read_bytes() == b"precious"
    for options in (["--force"], ["-o", "a_blur.png"]):
        Path("a_blur.png").write_bytes(b"stale")
        assert cnn(*command, *options).status == 0
        assert Path("a_blur.png").read_bytes() == ours
    assert files() == ["a.png", "a_blur.png"]


@pytest.mark.parametrize("output", ["a.png", "link.png", ".", "k.txt"])
def test_an_input_is_never_overwritten(cnn, output):
    Path("link.png").symlink_to(picture("a.png"))
    Path("k.txt").write_text("2")
    before = [Path(name).read_bytes() for name in files()]
    outcome = cnn("convolve", "a.png", "-k", "k.txt", "-o", output, "--force")
    assert (outcome.status, "is an input" in outcome.err) == (1, True)
    assert [Path(name).read_bytes() for name in files()] == before


@pytest.mark.parametrize("output", ["out/", "one.png", "-"])
def test_two_results_with_one_name_are_refused_first(cnn, output):
    outcome = cnn("pool", picture("x/a.png"), picture("y/a.png"), "-o", output)
    assert (outcome.status, outcome.stdout) == (2, b"")
    assert files() == ["x/a.png", "y/a.png"]


def test_listed_files_keep_their_subfolders_below_a_folder(cnn):
    listing = f"{picture('in/x/a.png')}\0{Path(picture('in/y/z/a.png')).absolute()}".encode()
    command = "pool", "--files-from", "-", "-o", "out/"
    assert "add --relative-to" in cnn(*command, stdin=listing).err
    assert cnn(*command, "--relative-to", "in/x", stdin=listing).status == 2
    assert not Path("out").exists()
    assert cnn(*command, "--relative-to", "in", stdin=listing).status == 0
    assert files("out") == ["x/a.png", "y/z/a.png"]
    assert cnn("pool", "in/x/a.png", "--relative-to", "in").status == 2


def test_names_that_differ_in_case_clash_where_the_system_folds_them(cnn, monkeypatch):
    monkeypatch.setattr(destinations, "_FOLDS_NAMES", True)
    assert cnn("pool", picture("x/a.png"), picture("y/A.png"), "-o", "out/", "--force").status == 2


def test_an_output_folder_that_cannot_be_used_is_reported_once(cnn):
    picture("in/a.png"), picture("in/sub/b.png"), Path("taken").touch()
    outcome = cnn("pool", "in", "-o", "taken/")
    assert (outcome.status, outcome.err.count("\n")) == (1, 1)
    assert "taken is not a folder" in outcome.err


@pytest.mark.parametrize(
    ("failure", "words", "left"),
    [
        (OSError(errno.ENOSPC, "No space left"), "add --skip-existing to resume", ["a.png"]),
        (OSError(errno.EIO, "Bad sector"), "b.png: Bad sector", ["a.png", "c.png"]),
    ],
)
def test_only_a_full_disk_ends_a_batch(cnn, monkeypatch, failure, words, left):
    def render(self, maps, format, stream):
        stream.write(b"part")
        if self.original.pixels[0, 0] == ord("b"):
            raise failure
        return "done"

    monkeypatch.setattr(Renderer, "render", render)
    names = [picture(f"{name}.png", ord(name)) for name in "abc"]
    outcome = cnn("pool", *names, "-o", "out/", "--threads", 1)
    assert (outcome.status, words in outcome.err, files("out")) == (1, True, left)


def test_a_batch_goes_on_after_a_file_too_large_for_memory(cnn, monkeypatch):
    def read(stored, name, *rest, read=workflow.read_input):
        if name == "a.png":
            raise MemoryError
        return read(stored, name, *rest)

    monkeypatch.setattr(workflow, "read_input", read)
    outcome = cnn("pool", picture("a.png"), picture("b.png"), "-o", "out/")
    assert ("a.png: out of memory" in outcome.err, files("out")) == (True, ["b.png"])


def test_a_long_chain(cnn):
    outcome = cnn("convolve", "1 2; 3 4", "-k", "1", *["--then", "-1"] * 1001)
    assert outcome.out.split() == ["-1", "-2", "-3", "-4"]


def test_a_preview_appears_only_on_a_terminal(cnn, monkeypatch):
    command = "convolve", picture("a.png"), "-k", "2", "--preview"
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b" not in cnn(*command).err
    monkeypatch.setattr(filter_run, "on_terminal", lambda: True)
    assert "\x1b[38;2;120;120;120;" in cnn(*command).err
    monkeypatch.setenv("NO_COLOR", "1")
    assert cnn(*command).err.startswith("====")


def test_a_closed_pipe_ends_quietly(samples):
    arguments = "pool", samples / "camera.png", "--format", "txt", "-o", "-"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", "cnn_cli", *arguments], **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_batch_on_the_gpu_keeps_several_files_in_hand(cnn, strict_cupy, monkeypatch):
    # Each reader waits for a second one, so one file at a time would break the barrier.
    together, read = threading.Barrier(2, timeout=20), workflow.read_input
    monkeypatch.setattr(workflow, "read_input", lambda *it: (together.wait(), read(*it))[1])
    for name in "ab":
        np.save(f"{name}.npy", np.full((4, 4), ord(name), np.float32))
    outcome = cnn("pool", "a.npy", "b.npy", "-o", "out/", "--gpu", "--threads", 2)
    assert outcome.status == 0, outcome.err
    assert [np.load(f"out/{name}.npy").tolist() for name in "ab"] == [
        [[n] * 2] * 2 for n in (97, 98)
    ]
    assert strict_cupy.calls["upload"]


@pytest.mark.parametrize("source", ["-", "/dev/zero"])
def test_an_endless_input_is_refused(cnn, source, monkeypatch):
    if source != "-" and not os.path.exists(source):
        pytest.skip(f"needs {source}")
    monkeypatch.setattr("cnn_cli.io.files.inputs.MAX_STREAM_BYTES", 100)
    outcome = cnn("pool", source, stdin=b"1 2\n" * 26)
    assert (outcome.status, "over 100 bytes" in outcome.err) == (1, True)


def test_a_pasted_array_is_an_input_and_an_idle_border_is_pointed_out(cnn):
    line = "convolve", "array([[1, 2], [3, 4]])", "-k", "1 1", "--border", "wrap"
    outcome = cnn(*line)
    assert (outcome.out, "add --padding" in outcome.err) == ("3\n7\n", True)
    assert cnn(*line, "--padding", "same") == (0, b"3 3\n7 7\n", "")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the C library's table")
@pytest.mark.parametrize("inputs", [["big.png"], ["a.npy", "big.png"]])
def test_no_variable_is_added_to_the_environment_once_threads_run(inputs, tmp_path):
    script = """if True:
        import ctypes, itertools, sys, threading
        from cnn_cli.cli.main import run

        def names():
            table = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
            return {it.partition(b"=")[0] for it in itertools.takewhile(bool, table)}

        def start(thread, start=threading.Thread.start):
            early.append(names())
            start(thread)

        early, late, threading.Thread.start = [], [], start
        sys.addaudithook(lambda event, it: event == "os.putenv" and early and late.append(it[0]))
        assert run(sys.argv[1:]) == 0
        assert not (names() | set(late)) - early[0], (names() | set(late)) - early[0]
    """
    pixels = np.random.default_rng(0).integers(256, size=(1200, 1200, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "big.png", compress_level=0)
    np.save(tmp_path / "a.npy", pixels[:9])
    command = [sys.executable, "-c", script, "pool", *inputs, "-o", "out/", "--threads", "2"]
    bare = {key: it for key, it in os.environ.items() if not key.endswith(("_FREE", "VIPSHOME"))}
    subprocess.run(command, cwd=tmp_path, env=bare, check=True)


def test_a_note_in_the_output_folder_does_not_make_its_results_inputs(cnn):
    picture("in/a.png"), Path("in/out").mkdir(), Path("in/out/README").touch()
    cnn("pool", "in", "-o", "in/out/")
    cnn("pool", "in", "-o", "again/")
    assert files("again") == ["a.png"]
