"""Pictures that follow one another, through convolve and pool."""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

FRAMES = np.random.default_rng(0).integers(0, 256, (4, 6, 8, 3), np.uint8)
POOLED = FRAMES.reshape(4, 3, 2, 4, 2, 3).max(axis=(2, 4))


def files(frames, format):
    for frame in frames:
        Image.fromarray(frame).save(stream := io.BytesIO(), format)
        yield stream.getvalue()


def stream(frames=FRAMES, format="PPM"):
    return b"".join(files(frames, format))


@pytest.mark.parametrize("format", ["PPM", "PNG", "BMP", "TIFF"])
def test_every_frame_goes_to_stdout(cnn, format):
    outcome = cnn("pool", "-", "--format", "ppm", stdin=stream(format=format))
    assert (outcome.status, outcome.stdout) == (0, stream(POOLED))


@pytest.mark.parametrize("name", ["out.png", "out.tif"])
def test_a_file_that_holds_frames_gets_them_all(cnn, name):
    assert "4 frames" in cnn("pool", "-", "-o", name, stdin=stream()).err
    with Image.open(name) as image:
        found = [np.asarray(each) for each in ImageSequence.Iterator(image)]
    np.testing.assert_array_equal(found, POOLED)


@pytest.mark.parametrize("name", ["out.jpg", "out.bmp", "out.npy", "out.csv"])
def test_a_file_that_cannot_hold_them_is_refused(cnn, name):
    outcome = cnn("pool", "-", "-o", name, stdin=stream())
    assert (outcome.status, "several frames" in outcome.err, os.listdir()) == (1, True, [])


def test_a_jpeg_file_of_several_pictures_loses_none(cnn):
    Path("a.jpg").write_bytes(stream(format="JPEG"))
    assert "several frames" in cnn("pool", "a.jpg", "-o", "out.jpg").err
    assert "4 frames" in cnn("pool", "a.jpg", "-o", "out.tif").err


def test_a_stream_in_a_format_that_is_not_read_is_named(cnn):
    outcome = cnn("pool", "-", stdin=stream(format="TGA"))
    assert (outcome.status, "Targa" in outcome.err, "-c:v png" in outcome.err) == (1, True, True)


@pytest.mark.parametrize(
    ("name", "format"), [("a.ppm", "PPM"), ("a", "PPM"), ("a.pngs", "PNG"), ("a.png", "PNG")]
)
def test_a_file_of_several_pictures(cnn, name, format):
    Path(name).write_bytes(stream(format=format))
    assert "4 frames" in cnn("pool", name, "-o", "out.ppm").err
    assert Path("out.ppm").read_bytes() == stream(POOLED)


def test_frames_may_differ_in_transparency(cnn):
    clear = np.zeros((6, 8, 4), np.uint8)
    cnn("pool", "-", "-o", "out.png", stdin=stream([FRAMES[0], clear], "PNG"))
    with Image.open("out.png") as image:
        assert [each.getextrema()[3] for each in ImageSequence.Iterator(image)] == [
            (255, 255),
            (0, 0),
        ]


def test_the_limit_on_pixels_is_for_what_is_held_at_once(cnn):
    assert cnn("pool", "-", "--max-pixels", 48, stdin=stream()).stdout == stream(POOLED)
    held = cnn("pool", "-", "--max-pixels", 100, "-o", "a.tif", stdin=stream())
    assert "over 100 pixels in all its frames" in held.err


def test_a_damaged_frame_is_named_and_ends_the_stream(cnn):
    outcome = cnn("pool", "-", stdin=stream()[:-5])
    assert (outcome.status, outcome.stdout) == (1, stream(POOLED[:3]))
    assert "stdin, frame 4 is a damaged" in outcome.err
    assert (cnn("pool", "-", "-o", "a.ppm", stdin=stream()[:-5]).status, os.listdir()) == (1, [])


def test_arrays_that_follow_one_another_are_refused(cnn):
    np.save(saved := io.BytesIO(), FRAMES[0])
    assert "several arrays" in cnn("pool", "-", stdin=saved.getvalue() * 2).err


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_frame_comes_out_before_the_next_goes_in(tmp_path):
    source, sink = tmp_path / "in", tmp_path / "out"
    os.mkfifo(source), os.mkfifo(sink)
    command = [sys.executable, "-m", "cnn_cli", "pool", source, "-o", sink]
    with subprocess.Popen(command) as process, source.open("wb", 0) as feed:
        (first, *rest), wanted = files(FRAMES, "PPM"), list(files(POOLED, "PPM"))
        feed.write(first)
        with sink.open("rb") as results:
            for following, result in zip([*rest, b""], wanted, strict=True):
                assert results.read(len(result)) == result
                feed.write(following)
    assert process.returncode == 0


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
@pytest.mark.parametrize(
    "codec", ["png", "mjpeg", "ppm", "pam", "pbm", "bmp", "tiff", "libwebp", "gif"]
)
def test_what_ffmpeg_writes(cnn, codec):
    def ffmpeg(*arguments, input=b""):
        command = ["ffmpeg", "-v", "error", *arguments, "-"]
        return subprocess.run(command, input=input, capture_output=True, check=True).stdout

    video = "-f", "lavfi", "-i", "testsrc=size=66x48:rate=2", "-frames:v", "4"
    sent = ffmpeg(*video, "-c:v", codec, "-f", "image2pipe")
    outcome = cnn("convolve", "-", "-k", "identity", "--format", "ppm", stdin=sent)
    raw = "-f", "rawvideo", "-pix_fmt", "gray" if codec == "pbm" else "rgb24"
    found = ffmpeg("-f", "image2pipe", "-i", "-", *raw, input=outcome.stdout)
    assert len(found) == 4 * 66 * 48 * (1 if codec == "pbm" else 3)
    if codec in ("png", "ppm", "pam", "bmp", "tiff"):
        assert found == ffmpeg(*video, *raw)


def test_pam_keeps_transparency_and_depth(cnn):
    header = b"P7\nWIDTH 2\nHEIGHT 1\nDEPTH 2\nMAXVAL 65535\nTUPLTYPE GRAYSCALE_ALPHA\nENDHDR\n"
    file = header + np.array([300, 65535, 7, 257], ">u2").tobytes()
    assert cnn("convolve", "-", "-k", "identity", stdin=file * 2).stdout == file * 2
    cnn("convolve", "-", "-k", "identity", "-o", "a.png", "--depth", 8, stdin=file)
    assert np.asarray(Image.open("a.png").convert("LA")).tolist() == [[[1, 255], [0, 1]]]
