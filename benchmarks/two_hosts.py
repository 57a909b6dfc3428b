"""One run across two network namespaces, as two hosts: python -m benchmarks.two_hosts

It needs Linux, root, iproute2 and MPICH. The namespaces reach nothing but each other.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.measure import save_learnable
from benchmarks.ranks import MPIRUN, VGG, speed, training

HOSTS = ("192.0.2.1", "192.0.2.2")
PREFIX = f"cnn-{os.getpid()}-"
LINK = "link0"

# Takes the place of ssh. With a name of its own, a host cannot be mistaken for the other.
REMOTE_SHELL = f"""#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1; shift
exec ip netns exec "{PREFIX}$host" unshare --uts sh -c "hostname $host; $*"
"""


def on(host: str, command: str) -> str:
    words = ["ip", "netns", "exec", PREFIX + host, *command.split()]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def two_hosts() -> Iterator[None]:
    with ExitStack() as stack:
        for host in HOSTS:
            subprocess.run(["ip", "netns", "add", PREFIX + host], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", PREFIX + host])
        on(HOSTS[0], f"ip link add {LINK} type veth peer name {LINK} netns {PREFIX}{HOSTS[1]}")
        for host in HOSTS:
            on(host, f"ip address add {host}/24 dev {LINK}")
            on(host, f"ip link set {LINK} up")
            on(host, "ip link set lo up")
        yield


def bytes_sent() -> int:
    (link,) = json.loads(on(HOSTS[1], f"ip -json -statistics link show {LINK}"))
    return link["stats64"]["tx"]["bytes"]


def main() -> None:
    steps = 30
    with tempfile.TemporaryDirectory() as folder, two_hosts():
        shell = Path(folder, "remote-shell")
        shell.write_text(REMOTE_SHELL)
        shell.chmod(0o755)
        train = training(VGG, save_learnable(VGG, steps, folder), "--threads", 1)
        launch = ["ip", "netns", "exec", PREFIX + HOSTS[0], MPIRUN, "-iface", LINK]
        launch += ["-launcher", "ssh", "-launcher-exec", shell, "-hosts", ",".join(HOSTS), "-n", 2]
        # The two share a kernel, where the transport would find shared memory.
        launch += ["-genv", "UCX_TLS", "tcp,self"]
        alone, before = speed(train), bytes_sent()
        together = speed([*launch, *train])
        each_step = (bytes_sent() - before) / (3 * steps)
    print(f"one rank {alone:,.0f} images/s; two hosts {together:,.0f}: {together / alone:.2f}x")
    gradients = 4 * VGG.network.params
    print(f"a host sent {each_step / 1e6:.2f} MB a step, for {gradients / 1e6:.2f} MB of gradients")


if __name__ == "__main__":
    main()
