"""What timm and transformers make of fixed pictures: python -m tests.models.published_outputs

It needs both installed. The tests read a sample of their outputs from the JSON file beside this.
"""

import json
from pathlib import Path

import numpy as np
from PIL import Image

FILE = Path(__file__).with_suffix(".json")
TIMM = {
    "mobilenet_v3_large": "mobilenetv3_large_100.ra_in1k",
    "efficientnet_b0": "efficientnet_b0.ra_in1k",
}
CASES = [
    *((name, 224, 224) for name in TIMM),
    *(("dinov2_small", h, w) for h, w in ((224, 224), (70, 126))),
]
EVERY = 25


def picture(height, width):
    """1xHxWx3. Picking pixels, unlike resizing, gives the same values with every Pillow."""
    pixels = np.array(Image.open(Path(__file__).parents[2] / "samples/chelsea.png").convert("RGB"))
    rows, columns = (
        np.arange(n) * side // n for n, side in zip((height, width), pixels.shape, strict=False)
    )
    return ((pixels[rows][:, columns][None] / 255 - 0.45) / 0.225).astype(np.float32, order="C")


def theirs(name, height, width):
    import timm
    import torch
    import transformers

    x = torch.tensor(picture(height, width).transpose(0, 3, 1, 2))
    if name in TIMM:
        return timm.create_model(TIMM[name], pretrained=True).eval()(x)[0].detach().numpy()
    tokens = transformers.AutoModel.from_pretrained("facebook/dinov2-small")(x)[0][0]
    return torch.cat([tokens[0], tokens[1:].mean(0)]).detach().numpy()


if __name__ == "__main__":
    rows = [[round(float(it), 5) for it in theirs(*case)[::EVERY]] for case in CASES]
    FILE.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")
