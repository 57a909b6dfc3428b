"""Redraw kernels.md and its pictures: python docs/make_gallery.py"""

from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from cnn_cli.cli.main import run
from cnn_cli.filtering.kernels.named import NAMED

DOCS = Path(__file__).parent
CROP = (150, 60, 342, 252)
COLUMNS = 4
PARAMETERS = {
    "unsharp": ":2:2",
    "box": ":7",
    "gaussian": ":3",
    "log": ":2",
    "dog": ":1:2",
    "motion": ":15:30",
    "gabor": ":8:45",
}
"""Stronger than the defaults, so that the effect shows."""
OPTIONS = dict.fromkeys(("log", "dog", "gabor"), " --range stretch") | {"laplacian": " --range abs"}
INTRODUCTION = """\
# Named kernels

Each picture is `cnn convolve` with `-k` and the words under it, on a part of `samples/camera.png`
(Lav Varshney, CC0). Where the sign of a result matters, zero is grey. `cnn kernels K` prints the
weights, and [Filtering](filtering.md#kernels) explains the parameters.
`python docs/make_gallery.py` draws this page.
"""


def draw(name: str, source: Path) -> str:
    """Save a kernel's picture, and give its cell of the table."""
    words = name + PARAMETERS.get(name, "") + OPTIONS.get(name, "")
    picture = f"gallery/{name}.png"
    if status := run(["convolve", str(source), "-k", *words.split(), "-o", str(DOCS / picture)]):
        raise SystemExit(status)
    return f"![{name}]({picture})<br>`{words}`<br>{NAMED[name].summary}"


def main() -> None:
    (DOCS / "gallery").mkdir(exist_ok=True)
    with TemporaryDirectory() as folder:
        source = Path(folder, "part.png")
        Image.open(DOCS.parent / "samples" / "camera.png").crop(CROP).save(source)
        cells = [draw(name, source) for name in NAMED]
    cells += [""] * (-len(cells) % COLUMNS)
    rows = [[""] * COLUMNS, ["---"] * COLUMNS]
    rows += [cells[first : first + COLUMNS] for first in range(0, len(cells), COLUMNS)]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    (DOCS / "kernels.md").write_text(f"{INTRODUCTION}\n{table}", "utf-8", newline="\n")


if __name__ == "__main__":
    main()
