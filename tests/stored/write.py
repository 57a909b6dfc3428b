"""Write the stored files of the present format: python -m tests.stored.write

Run it once for each new format, with PyTorch installed. A released format's folder never changes.
"""

import json
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from cnn_cli.data.preprocessing.framing import read_input, to_unit
from cnn_cli.models.file import FORMAT_VERSION, load_model, save_model

FOLDER = Path(__file__).parent / f"format-{FORMAT_VERSION}"
SAMPLES = Path(__file__).parents[2] / "samples"

PHOTOS = ["camera.png", "chelsea.png", "coffee.png"]
DIGITS = [f"digits/{it.name}" for it in sorted(SAMPLES.glob("digits/[0-9].*"))]
LABELS = ["across", "down, up", "斜め"]
EVERY_LAYER = (
    "conv(6,3x5,stride=1x2,pad=same,bias=False), bn(eps=1e-3), gelu, "
    "res(conv(6,3,pad=2,dilation=2,groups=3), silu), maxpool(3,2,pad=1,ceil=True), "
    "res(conv(8,2,pad=(0,1,1,0)), bn, tanh, skip=[conv(8,1)]), avgpool(3,1,pad=1,count_pad=True), "
    "concat([], [conv(3,1), relu]), "
    "gate(gap, dense(11), sigmoid), "
    "res(convt(4,2,stride=2), relu6, upsample(2,bilinear), avgpool(4), leakyrelu(0.1), "
    "conv(11,1)), select([3,1,4,0,5,9,2,6]), gate(gmp, hardsigmoid), hardswish, "
    "gate(tokens, res(ln, attention(2), scale(0.5)), token_pool(both), dense(8), sigmoid), "
    "avgpool(2,ceil=True), flatten, dropout(0.1), dense(8), sigmoid, dense"
)
PLAIN = "conv(8,5,stride=2), bn, relu, maxpool(2), conv(16,3), bn, relu, gap, dense"
INTERRUPTED = ["train", "stripes.npz", "--arch", "conv(3,3), bn, relu, maxpool(3), dense"]
# With every picture in each batch, and none changed, no random number decides how it goes on.
INTERRUPTED += ["--batch-size", "66", "--augment", "none", "--epochs", "200", "--lr", "0.002"]
INTERRUPTED += ["--weight-decay", "0.05", "--precision", "fp32", "--threads", "1", "--json"]
INTERRUPTED += ["-o", "interrupted.safetensors"]


def command(*arguments):
    return [sys.executable, "-m", "cnn_cli", *map(str, arguments)]


def cnn(*arguments):
    return subprocess.run(command(*arguments), check=True, stdout=subprocess.PIPE).stdout


def stripes(count, height, width, seed):
    """Colour waves that run in one of three directions."""
    rng, (rows, columns) = np.random.default_rng(seed), np.mgrid[:height, :width]
    kinds = np.arange(count) % 3
    phases = np.array([rows, columns, rows + columns])[kinds] + rng.uniform(0, 6, (count, 1, 1))
    waves = np.sin(phases)[..., None] * rng.uniform(10, 60, (count, 1, 1, 3))
    images = waves + rng.uniform(60, 195, (count, 1, 1, 3))
    return images.astype(np.uint8), np.array(LABELS)[kinds]


def write_models():
    cnn("train", "--arch", PLAIN, "--epochs", 8, "--val", 0.5, "-o", "digit.safetensors")
    for index, (image, label) in enumerate(zip(*stripes(120, 16, 20, seed=0), strict=True)):
        Path("stripes", label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"stripes/{label}/{index}.png")
    shutil.copy("stripes/across/0.png", "seen.png")
    cnn("train", "stripes", "--arch", EVERY_LAYER, "--val", 0, "-o", "resize.safetensors")
    cnn("export", "resize.safetensors")
    # No command chooses `crop`: only the cache's copies of the pretrained networks have it.
    model = load_model("resize.safetensors")
    cropping = replace(model.preprocessing, framing="crop")
    save_model(replace(model, preprocessing=cropping), "crop.safetensors")


def write_checkpoint():
    (x, y), (x_val, y_val) = stripes(66, 8, 8, seed=1), stripes(9, 8, 8, seed=2)
    np.savez_compressed("stripes.npz", x_train=x, y_train=y, x_val=x_val, y_val=y_val)
    with subprocess.Popen(command(*INTERRUPTED), stdout=subprocess.PIPE) as run:
        for _ in range(20):
            run.stdout.readline()
        run.send_signal(signal.SIGTERM)
        run.communicate()
    assert run.returncode == 130
    with np.load("interrupted.checkpoint.npz") as file:
        epoch = json.loads(file["record"].item())["position"]["epoch"]
    unbroken = cnn(*INTERRUPTED[:-1], "unbroken.safetensors").splitlines()
    keys = "epoch", "loss", "val_loss"
    later = [{key: json.loads(unbroken[at])[key] for key in keys} for at in (epoch - 1, -2)]
    return {"command": INTERRUPTED, "next_epoch": later[0], "last_epoch": later[1]}


def in_pytorch(model, path):
    import torch

    from tests.torch_network import with_weights

    steps, module = model.preprocessing, with_weights(model.network, model.weights)[0].eval()
    form = model.network.input.shape, steps.framing, steps.units
    pixels = to_unit(read_input(path.read_bytes(), path.name, *form))
    x = torch.from_numpy((pixels - np.array(steps.mean)) / steps.std).permute(2, 0, 1)[None]
    return module(x).flatten().softmax(0).tolist()


def expectations(name, files):
    """An export must give what its model does."""
    model = load_model(Path(name).with_suffix(".safetensors"))
    printed = cnn("predict", *(SAMPLES / it for it in files), "-m", name, "--top", 10, "--json")
    predictions = {}
    for file, line in zip(files, printed.splitlines(), strict=True):
        guesses = {it["label"]: it["probability"] for it in json.loads(line)["predictions"]}
        predictions[file] = [round(guesses[label], 5) for label in model.labels]
        np.testing.assert_allclose(predictions[file], in_pytorch(model, SAMPLES / file), atol=2e-5)
    steps = model.preprocessing
    return {
        "input": model.network.input.shape,
        "labels": model.labels,
        "preprocessing": [steps.mean, steps.std, steps.scale, steps.framing],
        "trained_on": model.trained_on,
        "seen": model.seen_count,
        "predictions": predictions,
    }


def main():
    if FOLDER.exists():
        sys.exit(f"{FOLDER} exists, and a released format's files never change.")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write_models()
        names = ["digit.safetensors", "resize.safetensors", "resize.onnx", "crop.safetensors"]
        models = {it: expectations(it, DIGITS if "digit" in it else PHOTOS) for it in names}
        expected = {"models": models, "checkpoint": write_checkpoint()}
        FOLDER.mkdir()
        for name in *names, "seen.png", "stripes.npz", "interrupted.checkpoint.npz":
            shutil.copyfile(name, FOLDER / name)
    (FOLDER / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
