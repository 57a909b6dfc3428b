import subprocess
import sys


def test_a_libvips_that_does_not_load_is_not_blamed_on_the_picture(samples, tmp_path):
    (tmp_path / "pyvips.py").write_text("raise OSError('cannot load library')")
    command = [sys.executable, "-m", "cnn_cli", "pool", samples / "chelsea.png", "-o", "small.png"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, "damaged" in result.stderr) == (1, False)
    assert "--force-reinstall --no-deps pyvips-binary" in result.stderr
