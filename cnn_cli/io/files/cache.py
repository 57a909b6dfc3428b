"""Where everything that can be made or fetched again is kept."""

from pathlib import Path

import platformdirs


def cache_root() -> Path:
    return platformdirs.user_cache_path("cnn")
