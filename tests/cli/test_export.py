import json
from pathlib import Path

import onnx
import pytest

from cnn_cli.models.file import save_model
from tests.backends.cases import Case
from tests.models.onnx_helpers import graph, model_of, opened

SCORES = "f = GlobalAveragePool(x) g = Flatten(f) y = MatMul(g, m)"


@pytest.fixture(autouse=True)
def models(cnn):
    save_model(model_of(Case("conv(4,3), relu, gap, dense")), "model.safetensors")
    file = graph(SCORES, "float[N,3,H,W]", m=(3, 2))
    onnx.save(file, "theirs.onnx", save_as_external_data=True, location="w", size_threshold=0)


def test_every_destination_gets_the_same_bytes(cnn):
    done = cnn("export", "--json")
    assert json.loads(done.out)["output"] == "model.onnx"
    assert "Nx3x7x5 pixels" in done.err
    assert cnn("export", "-o", "out/").status == 0
    piped = cnn("export", "model.safetensors", "-o", "-").stdout
    assert piped == Path("model.onnx").read_bytes() == Path("out/model.onnx").read_bytes()
    assert cnn("shape", "model.onnx") == cnn("shape", "model.safetensors")


@pytest.mark.parametrize("replacing", [("--force",), ("-o", "model.onnx")])
def test_another_file_under_the_derived_name_is_kept(cnn, replacing):
    Path("model.onnx").write_text("mine")
    assert cnn("export").status == 1
    assert cnn("export", "--skip-existing").status == 0
    assert Path("model.onnx").read_text() == "mine"
    assert cnn("export", *replacing).status == 0
    assert opened("model.onnx").trained_on == "5 pictures"
    assert cnn("export").status == 0


@pytest.mark.parametrize("output", [("--force",), ("-o", "link"), ("-o", "w"), ("-o", "labels")])
def test_an_input_is_never_overwritten(cnn, output):
    Path("link").symlink_to("theirs.onnx")
    Path("labels").write_text("a\nb")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = cnn("export", "theirs.onnx", "--size", 8, "--labels", "labels", *output)
    assert done.status == 1
    assert "is an input" in done.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_foreign_file_is_given_what_it_lacks(cnn):
    flags = "--size 8x9 --labels cat,dog --pixel-range 0-255 --mean 51,102,153 --std 127.5"
    assert (
        cnn("export", "theirs.onnx", *flags.split(), "--framing", "crop", "-o", "new").status == 0
    )
    model = opened("new")
    steps = model.preprocessing
    assert (model.labels, model.network.input.shape) == (("cat", "dog"), (8, 9, 3))
    assert (steps.mean, steps.std, steps.framing) == ((0.2, 0.4, 0.6), (0.5,) * 3, "crop")


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("export -o model.safetensors", 2, "only ONNX"),
        ("export -o - --json", 2, "--json does not go"),
        ("export -o nowhere/m.onnx", 1, "cannot write"),
        ("export --labels a,b", 2, "has its own labels"),
        ("export theirs.onnx --std 0", 2, "above 0"),
        ("export theirs.onnx --mean grey", 2, "takes a number"),
        ("export theirs.onnx --labels nothing.txt", 1, "does not exist"),
        ("export missing.onnx", 1, "missing.onnx: No such file"),
        ("shape theirs.onnx", 2, "Try --input 224x224x3"),
        ("shape model.safetensors --input 9", 2, "its own input size"),
    ],
)
def test_errors(cnn, line, status, words):
    done = cnn(*line.split())
    assert (done.status, done.out) == (status, "")
    assert words in done.err


def test_shape_takes_open_sizes_and_pretrained_names(cnn):
    assert "9x8x3" in cnn("shape", "theirs.onnx", "--input", "9x8").out
    assert json.loads(cnn("shape", "resnet18", "--json").out)["params"] == 11_689_512


@pytest.mark.parametrize("suffix", ["tflite", "PT", "onnx.gz", "mlpackage", "json", "webp", "h5"])
def test_the_suffix_of_another_format_is_refused(cnn, suffix):
    result = cnn("export", "-o", f"m.{suffix}")
    assert (result.status, "only ONNX" in result.err, Path(f"m.{suffix}").exists()) == (
        2,
        True,
        False,
    )


@pytest.mark.parametrize("name", ["m", "m.ONNX", "m.v2", "m.onnx.tmp", "tmp.Xq3kT0aZbc"])
def test_a_name_that_claims_no_other_format_is_written(cnn, name):
    assert cnn("export", "-o", name).status == 0
    assert Path(name).read_bytes() == cnn("export", "-o", "-").stdout
