"""`opencv_peer.py EXPRESSION INPUT OUTPUT`, in a Python that has only OpenCV."""

import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from peers.opencv import JPEG, cv2, np, spread

expression, source, target = sys.argv[1:]
kernel = np.loadtxt("dense.txt", np.float32)
names = {"cv2": cv2, "np": np, "k": kernel / kernel.sum()}


def filter_file(path: Path) -> None:
    result = eval(expression, names | {"a": cv2.imread(path, cv2.IMREAD_UNCHANGED)})
    name = os.path.join(target, path.name) if target.endswith("/") else target
    settings = {".jpg": JPEG, "webp": [cv2.IMWRITE_WEBP_QUALITY, 90]}
    assert cv2.imwrite(name, result, settings.get(name[-4:], []))


spread(filter_file, [(it,) for it in Path(source).rglob("*.*")] or [(Path(source),)])
