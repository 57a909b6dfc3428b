"""Real ranks under a real launcher."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnn_cli.cores import usable_cores
from cnn_cli.models.file import load_model
from cnn_cli.parallel.team import ALONE
from tests.conftest import ROOT
from tests.parallel.short_runs import assert_alike, results
from tests.training.bars import bars, save_bars

MPIRUN = shutil.which("mpirun", path=sysconfig.get_path("scripts")) or shutil.which("mpirun")
pytestmark = pytest.mark.skipif(
    not (MPIRUN and find_spec("mpi4py")), reason="needs mpi4py and mpirun: the extra mpich"
)
HUNG = 120
ARCH = "conv(8,3), bn, relu, maxpool(2), dropout(0.2), dense"
TRAIN = ("train", "bars.npz", "--arch", ARCH, "--json")

# The command line, after whatever a test wants to watch or break in each rank.
PROGRAM = """
import os, pathlib, sys
from cnn_cli.cli.main import main
from cnn_cli.parallel.launcher import launched
from cnn_cli.data import picture_cache

rank = launched().rank
pathlib.Path(f"pid{{rank}}").write_text(str(os.getpid()))
picture_cache.cache_folder = lambda: pathlib.Path("cache", "pictures")

def log_calls(module, name, describe):
    original = getattr(module, name)
    def logged(*arguments):
        with open(f"log{{rank}}", "a") as log:
            print(describe(*arguments), file=log)
        return original(*arguments)
    setattr(module, name, logged)

{setup}
main()
"""


@pytest.fixture(autouse=True)
def data(cnn):
    save_bars("bars.npz", 200)


@contextmanager
def launch(ranks, *arguments, setup="", stdin=subprocess.DEVNULL):
    program = [sys.executable, "-c", PROGRAM.format(setup=setup), *map(str, arguments)]
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([MPIRUN, "-n", str(ranks), *program], **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


def finish(process, stdin=None):
    out, err = process.communicate(stdin, timeout=HUNG)
    assert "Traceback" not in err
    return process.returncode, out, err


def mpirun(ranks, *arguments, setup="", stdin=""):
    with launch(ranks, *arguments, setup=setup, stdin=subprocess.PIPE) as process:
        return finish(process, stdin)


def logged(ranks):
    return [Path(f"log{rank}").read_text().splitlines() for rank in range(ranks)]


def save_pictures(count):
    for index, (image, label) in enumerate(zip(*bars(count), strict=True)):
        Path(f"pictures/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(f"pictures/{label}/{index}.png")
    Path("pictures/1/broken.png").write_bytes(b"\x89PNG")
    return sorted(map(str, Path("pictures").glob("*/*")))


def contents(folder):
    return {it.relative_to(folder): it.read_bytes() for it in Path(folder).rglob("*.png")}


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_end_where_one_does(ranks):
    alone = results(ALONE)
    command = [MPIRUN, "-n", str(ranks), sys.executable, "-m", "tests.parallel.short_runs"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True, timeout=HUNG)
    assert_alike([dict(np.load(f"rank{rank}.npz")) for rank in range(ranks)], alone)


def test_two_ranks_learn_the_digits_as_well_as_one_and_speak_once():
    status, out, err = mpirun(2, "train", "--json", "--report", "report.html")
    *epochs, done = map(json.loads, out.splitlines())
    assert (status, [it["epoch"] for it in epochs]) == (0, [*range(1, len(epochs) + 1)])
    assert done["test_accuracy"] >= 0.975
    assert err.count("Saved") == err.count("Wrote report.html") == 1
    assert f"on 2 x {max(usable_cores() // 2, 1)} CPU" in err
    assert not Path("model.1.safetensors").exists()


def test_ranks_divide_the_decoding_and_train_on_what_one_would(cnn):
    files = save_pictures(90)
    setup = """
from cnn_cli.data import decoding
decoding._CHUNK_BYTES = 1000
log_calls(decoding, "read_input", lambda data, name, *form: name)
"""
    train = "train", "pictures", "--arch", "conv(4,3), tanh, dense", "--epochs", 2
    status, _, err = mpirun(3, *train, setup=setup)
    assert (status, err.count("broken.png")) == (0, 1)
    shares = [[name for name in share if "broken" not in name] for share in logged(3)]
    assert min(map(len, shares)) >= 20
    assert {name for share in shares for name in share} == set(files) - {"pictures/1/broken.png"}
    assert sum(map(len, shares)) == len(files) - 1
    cnn(*train, "-o", "alone")
    together, alone = load_model("model.safetensors"), load_model("alone")
    for name, array in alone.weights.items():
        np.testing.assert_allclose(together.weights[name], array, atol=1e-4)


@pytest.mark.parametrize("command", [("convolve", "-k", "edge"), ("pool",)])
def test_each_file_is_filtered_once(cnn, command):
    files = save_pictures(20)
    setup = """
from cnn_cli.filtering import workflow
log_calls(workflow._Run, "attempt", lambda run: run.item.input.name)
"""
    status, out, err = mpirun(3, *command, "pictures", "-o", "out/", "--json", setup=setup)
    assert [len(share) for share in logged(3)] == [7, 7, 7]
    assert sorted(name for share in logged(3) for name in share) == files
    together = contents("out")
    shutil.rmtree("out")
    alone = cnn(*command, "pictures", "-o", "out/", "--json")
    assert (status, out, err, together) == (1, alone.out, alone.err, contents("out"))


def test_predict_prints_in_input_order_and_sorts_every_file(cnn):
    files = save_pictures(20)[::-1]
    cnn(*TRAIN, "--epochs", 3)
    setup = """
from cnn_cli.inference import batching
log_calls(batching, "_load", lambda source, *_: source.name)
"""
    predict, listed = ("predict", "--files-from", "-"), "\n".join(files)
    status, out, err = mpirun(
        3, *predict, "--sort-into", "sorted", "--heatmap", "heat", setup=setup, stdin=listed
    )
    assert sorted(name for share in logged(3) for name in share) == sorted(files)
    alone = cnn(*predict, "--sort-into", "sorted1", "--heatmap", "heat1", stdin=listed.encode())
    assert (status, out, err) == (1, alone.out, alone.err)
    assert contents("sorted") == contents("sorted1")
    assert len(contents("heat")) == len(contents("sorted")) == 20


def test_jobs_too_small_to_divide_are_done_once():
    assert mpirun(2, "pool", "1 2; 3 4") == (0, "4\n", "")
    assert mpirun(2, "pool", "-", stdin="1 2\n3 5\n") == (0, "5\n", "")
    assert mpirun(2, "shape", "--h", 32, "--f", 5) == (0, "28\n", "")


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    ("line", "answer"), [(("pool", "1 2; 3 4"), "4\n"), (("shape", "--h=32", "--f=5"), "28\n")]
)
def test_ranks_that_are_not_told_their_number_are_ranks(ranks, line, answer):
    if "HYDRA" not in subprocess.check_output([MPIRUN, "--version"], text=True):
        pytest.skip("-pmi-port is MPICH's")
    command = [MPIRUN, "-pmi-port", "-n", str(ranks), sys.executable, "-m", "cnn_cli", *line]
    assert subprocess.check_output(command, text=True, timeout=HUNG) == answer


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(("train", "missing"), 1), (("train", "-o", "no/folder"), 1), (("train", "--lr"), 2)],
)
def test_an_error_on_every_rank_is_told_once(arguments, status):
    code, out, err = mpirun(2, *arguments)
    assert (code, out, err.count("\n")) == (status, "", 1)


@pytest.mark.parametrize("culprit", [0, 1])
def test_an_error_on_one_rank_ends_the_job(culprit):
    setup = f"""
from cnn_cli.runtime.trainer import Trainer
if rank == {culprit}:
    Trainer.take = lambda *_: bytearray(2**60)
"""
    status, _, err = mpirun(2, *TRAIN, setup=setup)
    assert (status, err.count("out of memory")) == (1, 1)
    assert ("rank 1:" in err) == (culprit == 1)


def test_without_mpi4py_nothing_is_trained():
    status, _, err = mpirun(2, *TRAIN, setup="sys.modules['mpi4py'] = None")
    assert (status, err.count("[mpi]")) == (1, 1)
    assert not Path("model.safetensors").exists()


@pytest.mark.parametrize(("name", "ranks_after"), [("SIGKILL", 2), ("SIGKILL", 1), ("SIGINT", 2)])
def test_a_signal_to_one_rank_ends_the_job_and_resume_carries_on(cnn, name, ranks_after):
    train = *TRAIN, "--epochs", 400
    setup = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with launch(2, *train, setup=setup) as process:
        process.stdout.readline()
        os.kill(int(Path("pid1").read_text()), getattr(signal, name))
        status, _, _ = finish(process)
    assert status == 130 if name == "SIGINT" else status
    assert Path("model.safetensors").exists() == (name == "SIGINT")
    if ranks_after == 1:
        outcome = cnn(*train, "--resume")
        assert "Resuming" in outcome.err
        assert json.loads(outcome.out.splitlines()[-1])["test_accuracy"] == 1
        return
    assert "Resuming" in mpirun(2, *train, "--resume")[2]
    mpirun(2, *train, "-o", "unbroken")
    assert Path("model.safetensors").read_bytes() == Path("unbroken").read_bytes()


def test_ctrl_c_on_one_rank_of_a_batch_does_not_hang_the_other():
    save_pictures(20)
    setup = """
import time
from cnn_cli.filtering import workflow
if rank == 1:
    log_calls(workflow._Run, "attempt", lambda *_: time.sleep(60))
"""
    with launch(2, "pool", "pictures", "-o", "out/", setup=setup) as process:
        while not Path("log1").exists() and process.poll() is None:
            time.sleep(0.01)
        os.kill(int(Path("pid1").read_text()), signal.SIGTERM)
        assert finish(process)[0] == 130
