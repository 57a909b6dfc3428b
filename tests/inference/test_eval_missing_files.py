from pathlib import Path

from PIL import Image


def test_missing_files_cost_no_search_for_a_like_name(cnn, monkeypatch):
    """Each search is a pass over the folder, which would make a table's time quadratic."""
    for n in range(2, 20):
        Image.new("L", (4, 4), 10 * n).save(f"{n}.png")
    Path("t.csv").write_text("".join(f"{n}.png,{'ab'[n % 2]}\n" for n in range(20)))
    assert cnn("train", "t.csv", "--arch", "flatten, dense", "--epochs", 1).status == 0
    searches = []
    monkeypatch.setattr("difflib.get_close_matches", lambda _, names, **__: searches.extend(names))
    result = cnn("eval", "t.csv")
    assert ("1.png does not exist" in result.err, searches) == (True, [])
