"""The OpenCV peer: `opencv.py JOB.json`, in a Python that has only OpenCV."""

import json
import os
import sys

# OpenCV has threads of its own, beside which those of NumPy's BLAS would only spin.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import cv2
import numpy as np

# As cnn and libvips write at this quality; PNG keeps OpenCV's own quick settings.
JPEG = [
    *(cv2.IMWRITE_JPEG_QUALITY, 90),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
]


def apply(image: np.ndarray, step: dict) -> np.ndarray:
    if step["kind"] == "max":
        return cv2.dilate(image, np.ones((2, 2), np.uint8), anchor=(0, 0))[:-1:2, :-1:2]
    if step["kind"] == "avg":
        return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    if step["kind"] == "gaussian":
        side = len(step["weights"][0])
        return cv2.GaussianBlur(image, (side, side), step["sigma"], borderType=cv2.BORDER_REPLICATE)
    weights = np.float32(step["weights"]) / step["scale"]
    return cv2.filter2D(image, -1, weights, borderType=cv2.BORDER_REPLICATE)


def write(image: np.ndarray, steps: list[dict], target: str) -> None:
    for step in steps:
        image = apply(image, step)
    cv2.imwrite(target, image, JPEG if target.endswith(".jpg") else [])


def spread(work, items: list) -> None:
    if len(items) == 1:
        return work(*items[0])
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda item: work(*item), items))


def filter_file(source: str, results: list) -> None:
    image = cv2.imread(source, cv2.IMREAD_UNCHANGED)
    spread(lambda steps, target: write(image, steps, target), results)


if __name__ == "__main__":
    with open(sys.argv[1]) as job:
        spread(filter_file, json.load(job))
