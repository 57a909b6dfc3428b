import json
from pathlib import Path

import cnn_cli


def test_train_eval_and_the_api_take_the_column_of_labels(cnn):
    rows = (f"{n % 3},{f'{n + 200 * (n % 2)} ' * 16},{'ab'[n % 2]}\n" for n in range(40))
    Path("t.csv").write_text("y,pixels,flower\n" + "".join(rows))
    for command in "train", "eval":
        refused = cnn(command, "t.csv")
        assert (refused.status, "--label-column" in refused.err) == (1, True)
        options = ["--arch", "flatten, dense"] if command == "train" else ["--split", "all"]
        result = cnn(command, "t.csv", "--label-column", "flower", "--json", *options)
        assert result.status == 0, result.err
    assert json.loads(result.out)["total"] == 40
    assert cnn_cli.load("model.safetensors").labels == ("a", "b")
    trained = cnn_cli.train("t.csv", label_column="y", arch="flatten, dense", epochs=1, quiet=True)
    assert trained.labels == ("0", "1", "2")
