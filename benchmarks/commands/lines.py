"""Every command and option, each with the work that a peer would do for it, if one can."""

from typing import NamedTuple


class Line(NamedTuple):
    words: str
    """After `cnn`. Whatever it writes goes into out/."""
    opencv: str = ""
    """An expression of the picture `a`, and of `k`, a dense 5x5 kernel."""


def _filter(options: str, opencv: str = "", source: str = "p.png", output: str = "") -> Line:
    command = "convolve" if "-k " in options else "pool"
    return Line(f"{command} {source} {options} -o out/{output}", opencv)


_DENSE = "-k dense.txt --normalize"
_PLAIN = "cv2.filter2D(a, -1, k)"
_SOBEL = "cv2.Sobel(a, cv2.CV_32F, {})"
_SLIDING = "--stride 1 --padding same --size"
_BRIEFLY = "-o out/m.safetensors --epochs 1"

LINES = [
    *(
        _filter(_DENSE, _PLAIN, name)
        for name in ("p.png", "p.jpg", "p.tif", "p.webp", "deep.png", "alpha.png")
    ),
    *(_filter(_DENSE, source=name) for name in ("p.npy", "m.csv", "frames.gif", "pages.tif")),
    _filter(_DENSE, _PLAIN, "scans"),
    _filter(_DENSE, _PLAIN, "photos"),
    _filter(f"{_DENSE} --json --force --relative-to .", source="--files-from names.txt"),
    *(_filter(_DENSE, _PLAIN, output=f"o.{it}") for it in ("jpg", "tif", "webp", "bmp", "ppm")),
    *(_filter(f"{_DENSE} --format {it}") for it in ("npy", "gif", "avif")),
    _filter(f"{_DENSE} --quality 60", source="p.jpg"),
    _filter(f"{_DENSE} --depth 16", "cv2.filter2D(a, cv2.CV_16U, k * 257)"),
    _filter(f"{_DENSE} --gray", "cv2.filter2D(cv2.cvtColor(a, cv2.COLOR_BGR2GRAY), -1, k)"),
    _filter(f"{_DENSE} --stride 3", f"{_PLAIN}[::3, ::3]"),
    _filter(f"{_DENSE} --dilation 4", "cv2.filter2D(a, -1, np.kron(k, np.diag([1, 0, 0, 0])))"),
    _filter(f"{_DENSE} --padding full --flip"),
    *(_filter(f"{_DENSE} --border {it}") for it in ("reflect", "wrap", "mean", "7")),
    *(_filter(f"{_DENSE} --scale 0.1 --bias -9 --activation {it}") for it in ("relu", "sigmoid")),
    *(_filter(f"-k laplacian --range {it}") for it in ("abs", "offset")),
    _filter(
        "-k laplacian --range stretch",
        "cv2.normalize(cv2.Laplacian(a, cv2.CV_16S), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)",
    ),
    _filter(
        "-k sobel",
        f"cv2.convertScaleAbs(cv2.magnitude({_SOBEL.format('1, 0')}, {_SOBEL.format('0, 1')}) / 4)",
    ),
    _filter("-k gaussian:1.2", "cv2.GaussianBlur(a, (11, 11), 1.2)"),
    _filter("-k gaussian:20", "cv2.GaussianBlur(a, (161, 161), 20)"),
    _filter("-k box:25", "cv2.blur(a, (25, 25))"),
    _filter("-k unsharp:2", "cv2.addWeighted(a, 2, cv2.GaussianBlur(a, (17, 17), 2), -1, 0)"),
    *(_filter(f"-k {it}") for it in ("log:3", "dog:2:5", "motion:41:30", "gabor:12:20")),
    _filter("-k gaussian:1 --then sobel --then box:3"),
    _filter("-k sobel-x -k sobel-y -k edge -k blur"),
    _filter("-k sobel-x -k sobel-y -k edge -k blur --sheet", output="o.png"),
    _filter("-k layer.npy --stride 2", output="o.npy"),
    _filter("-k random:5:4 --seed 1"),
    _filter("-k edge --explain"),
    _filter("-k edge --preview --skip-existing --max-pixels 99000000 --threads 1"),
    _filter("-k layer.npy --layout hwio --padding valid --stride 4", output="o.npy"),
    _filter("--gray --range stretch --depth 16 --format tif"),
    _filter("--mode max --size 3", "cv2.dilate(a, np.ones((3, 3)))[1::3, 1::3]"),
    _filter("--mode avg --size 5 --ceil", "cv2.resize(a, None, None, 0.2, 0.2, cv2.INTER_AREA)"),
    _filter(f"--mode min {_SLIDING} 15", "cv2.erode(a, np.ones((15, 15)))"),
    *(_filter(f"--mode median {_SLIDING} {n}", f"cv2.medianBlur(a, {n})") for n in (3, 5, 9)),
    _filter("--mode median --size 4"),
    _filter("--mode avg --global"),
    _filter("--mode median --global"),
    _filter("--explain", source="m.csv"),
    *map(
        Line,
        (
            "kernels",
            "kernels photos.safetensors:conv1",
            "shape --h 32 --f 5 --k 8 --explain",
            "shape --h 32 --s 2 --out 16 --f 3 --solve p",
            "shape --h 32 --w 9 --c 4 --f 3 --k 8 --p 1 --d 2 --groups 2 --no-bias --ceil --json",
            "shape --h 8 --f 3 --s 2 --transpose --output-padding 1",
            "shape --h 56 --c 96 --window 7",
            "shape --arch net.txt --input 32x32x3 --classes 5",
            "shape deep.safetensors",
            "shape deep.onnx",
            "train photos -o out/m.safetensors",
            f"train labels.csv --arch scratch --size 48 {_BRIEFLY}",
            f"train photos --from photos.safetensors {_BRIEFLY}",
            f"train photos --arch resnet9 --size 32 --report out/r.html {_BRIEFLY}",
            f"train grey.npz {_BRIEFLY}",
            "train grey.npz -o out/ --time 2 --lr 0.003 --weight-decay 0 --seed 1 --json",
            "train grey.npz -o out/ --epochs 3 --patience 1 --precision fp32 --resume",
            f"train pixels.csv {_BRIEFLY}",
            f"train grey.npz --optimizer sgd --batch-size 8 --augment flip,rotate {_BRIEFLY}",
            f"train grey.npz --size 56 --val 0.5 --threads 1 {_BRIEFLY}",
            f"train ../small/grey.npz --arch net.txt {_BRIEFLY}",
            "predict p.jpg -m resnet18",
            "predict p.png -m resnet50 --top 5",
            "predict p.jpg -m photos.safetensors --heatmap out",
            "predict scans -m grey.safetensors --csv",
            "predict --files-from names.txt -m foreign.onnx --labels a,b,c,d,e --mean 0.5 --std 0.2"
            " --pixel-range 0-1 --framing crop --size 28 --threads 1",
            "predict photos -m photos.safetensors --json",
            "predict photos -m photos.onnx --sort-into out --min-probability 0.6",
            "predict photos -m photos.safetensors --heatmap out",
            "eval grey.npz -m grey.safetensors --split all --report out/r.html",
            "eval labels.csv -m photos.safetensors --split all --json",
            "eval photos -m photos.onnx --split all --report out/r.html",
            "inspect photos.safetensors p.jpg -o out",
            "inspect deep.safetensors scans/0.png -o out",
            "inspect photos.safetensors p.png --layer conv2 --most 9 --json -o out",
            "export deep.safetensors -o out/",
            "export resnet50 -o out/",
            "doctor",
        ),
    ),
]
