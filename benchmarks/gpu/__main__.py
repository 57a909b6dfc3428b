"""Every GPU check and timing: python -m benchmarks.gpu MNIST_FOLDER CIFAR_FOLDER"""

import subprocess
import sys
from importlib.metadata import version

from benchmarks import accuracy
from benchmarks.gpu import cifar, filtering, training

if __name__ == "__main__":
    mnist, cifar10 = sys.argv[1:]
    subprocess.run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"])
    print(", ".join(f"{name} {version(name)}" for name in ("torch", "triton")), flush=True)
    on_device = "(cuda or cupy or on_a_gpu) and not (interpreter or compiles)"
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-n", "12", "-k", on_device], check=True)
    training.main()
    accuracy.mnist(mnist, gpu=True, seeds=5)
    filtering.main()
    cifar.main(cifar10)
