"""Real networks read from ONNX, beside ONNX Runtime: python -m benchmarks.onnx_zoo FOLDER [WORD...]

Each torchvision and timm network is exported by both of PyTorch's exporters, with random weights,
unless FOLDER has its file already. Every ONNX file there whose name has a WORD is then checked.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

from cnn_cli.errors import CnnError
from cnn_cli.graph.ops.losses import log_softmax
from cnn_cli.io.units import PixelRange
from cnn_cli.models.onnx_overrides import OnnxOverrides
from cnn_cli.models.sources import open_model
from cnn_cli.runtime.predictor import Predictor

TORCHVISION = """mobilenet_v2 mobilenet_v3_small efficientnet_b0 squeezenet1_1 shufflenet_v2_x0_5
    regnet_y_400mf convnext_tiny vit_b_32 googlenet inception_v3 densenet121 alexnet mnasnet0_5
    resnext50_32x4d"""
TIMM = """vit_tiny_patch16_224 convnext_atto mobilenetv3_large_100 tf_efficientnet_b0 regnety_002
    mobilenetv2_050 mobilenetv4_conv_small deit3_small_patch16_224 vit_small_patch14_dinov2
    resnet18d seresnet18 rexnet_100 ghostnet_050 repvgg_a0 dla34 convnextv2_atto"""
TOLERANCE, CLASSES = 1e-4, 10


def randomised(library, name):
    """With no layer left at zero or one, and with norms that keep the picture's signal alive."""
    import timm
    import torch
    import torchvision

    torch.manual_seed(0)
    if library == "timm":
        size = {"img_size": 224} if "dinov2" in name else {}
        network = timm.create_model(name, num_classes=CLASSES, **size)
    else:
        network = torchvision.models.get_model(name, num_classes=CLASSES)
    pixels = torch.rand(2, 3, *[299 if name == "inception_v3" else 224] * 2)
    with torch.no_grad():
        for values in network.parameters():
            values += torch.randn_like(values) * (0.1 if values.squeeze().ndim < 2 else 0.01)
        for layer in network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 0.9
        network.train()(pixels)
    return network.eval(), pixels


def export(library, name, path, dynamo):
    import torch

    network, pixels = randomised(library, name)
    any_batch = {"dynamic_shapes": ({0: "n"},)} if dynamo else {"dynamic_axes": {"x": {0: "n"}}}
    torch.onnx.export(
        network, (pixels,), path, input_names=["x"], dynamo=dynamo, verbose=False, **any_batch
    )


def difference(path):
    """The largest between the two programs' log probabilities, as a share of their range.

    Random weights can make one class certain, and then any probabilities would agree.
    """
    model = open_model(str(path), lambda _: None, OnnxOverrides(pixel_range=PixelRange(0, 1)))
    pixels = np.random.default_rng(0).random((2, *model.network.input.shape), np.float32)
    ours = Predictor(model, gpu=False, threads=None, expected=2).predictions(pixels)
    session = onnxruntime.InferenceSession(path)
    (source,) = session.get_inputs()
    pixels = pixels if source.shape[3] in (1, 3) else pixels.transpose(0, 3, 1, 2)
    theirs = session.run(None, {source.name: pixels})[0].astype(float)
    is_softmax = theirs.min() >= 0 and np.allclose(theirs.sum(axis=1), 1)
    theirs = np.log(theirs) if is_softmax else log_softmax(np, theirs)
    # Smaller probabilities than this are lost in float64.
    held = theirs > -700
    return np.abs(np.log(ours[held]) - theirs[held]).max() / max(np.ptp(theirs[held]), 1)


def main():
    folder, words = Path(sys.argv[1]), sys.argv[2:] or [""]
    folder.mkdir(exist_ok=True)
    for exporter in ("torchscript", "dynamo"):
        for library, names in ("torchvision", TORCHVISION), ("timm", TIMM):
            for name in names.split():
                path = folder / f"{library}-{name}-{exporter}.onnx"
                if any(word in path.name for word in words) and not path.exists():
                    export(library, name, path, exporter == "dynamo")
    paths = [it for it in sorted(folder.glob("*.onnx")) if any(word in it.name for word in words)]
    agreed = 0
    for path in paths:
        try:
            agreed += (error := difference(path)) <= TOLERANCE
            print(f"{path.stem}: {error:.1e}{' WRONG' * (not error <= TOLERANCE)}", flush=True)
        except CnnError as refusal:
            print(f"refused: {refusal.message}", flush=True)
    print(f"{agreed} of {len(paths)} files agree with ONNX Runtime to {TOLERANCE:g}")


if __name__ == "__main__":
    main()
