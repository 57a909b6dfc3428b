import pytest

import cnn_cli.cores
from cnn_cli.cores import quota_in_cores


def version_1(group, quota):
    return {f"cpu/{group}/cpu.cfs_quota_us": quota, f"cpu/{group}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("memberships", "files", "cores"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "75000 50000"}, 2),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/pod/a:b", {"pod/cpu.max": "300000 100000", "pod/a:b/cpu.max": "800000 100000"}, 3),
        ("0::/mine", {"theirs/cpu.max": "100000 100000"}, None),
        ("4:cpu,cpuacct:/docker/1f\n0::/", version_1(".", 400000), 4),
        ("4:cpu:/job\n3:cpuset:/other", version_1("job", 300000) | version_1("other", 1000), 3),
        ("4:cpu:/", version_1(".", -1), None),
        (None, {}, None),
    ],
)
def test_the_tightest_quota_is_found(tmp_path, memberships, files, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": memberships} if memberships else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert quota_in_cores(tmp_path) == cores


@pytest.mark.parametrize(("quota", "cores"), [(None, 8), (3, 3), (20, 8)])
def test_a_quota_only_lowers_the_default(monkeypatch, quota, cores):
    monkeypatch.setattr(cnn_cli.cores, "_core_limit", 0)
    monkeypatch.setattr(cnn_cli.cores, "allowed_cores", lambda: set(range(8)))
    monkeypatch.setattr(cnn_cli.cores, "quota_in_cores", lambda: quota)
    assert cnn_cli.cores.usable_cores() == cores
