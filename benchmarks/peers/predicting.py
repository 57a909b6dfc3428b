"""A folder of photos through ONNX Runtime and Pillow, as a careful user would write it.

python predicting.py MODEL.onnx FOLDER BATCH WORKERS THREADS

Each worker decodes a batch and hands it to one shared session of THREADS threads, so that one
worker's decoding overlaps another's inference.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

SIDE, SCALED = 224, 235


def load(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        image.draft("RGB", (SCALED, SCALED))
        ImageOps.exif_transpose(image, in_place=True)
        box = []
        for length in image.size:
            scaled = length * SCALED // min(image.size)
            start = round((scaled - SIDE) / 2)
            box.append((start * length / scaled, (start + SIDE) * length / scaled))
        (left, right), (top, bottom) = box
        colour = image if image.mode == "RGB" else image.convert("RGB")
        cut = colour.resize((SIDE, SIDE), Image.Resampling.BICUBIC, (left, top, right, bottom), 3)
    return np.asarray(cut).transpose(2, 0, 1)


def main() -> None:
    model, folder, *numbers = sys.argv[1:]
    batch, workers, threads = map(int, numbers)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    if workers > 1:
        # Spinning threads would take the cores from the other workers.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model, options)
    name, files = session.get_inputs()[0].name, sorted(Path(folder).rglob("*.jpg"))

    def label(paths: list[Path]) -> np.ndarray:
        pixels = np.divide([load(path) for path in paths], 255, dtype=np.float32)
        return session.run(None, {name: pixels})[0].argmax(axis=1)

    batches = [files[first : first + batch] for first in range(0, len(files), batch)]
    with ThreadPoolExecutor(workers) as pool:
        for paths, classes in zip(batches, pool.map(label, batches), strict=True):
            for path, index in zip(paths, classes, strict=True):
                print(json.dumps({"file": str(path), "class": int(index)}))


if __name__ == "__main__":
    main()
