"""Failures of --gpu, with the modules, classes and texts that CuPy 14 gives them."""

import sys

import pytest

from cnn_cli.backends.gpu_errors import explain


def kind(path, base=RuntimeError):
    module, _, name = path.rpartition(".")
    return type(name, (base,), {"__module__": module})


def with_status(path):
    def make(status, text):
        error = kind(path)(text)
        error.status = status
        return error

    return make


runtime = with_status("cupy_backends.cuda.api.runtime.CUDARuntimeError")
driver = with_status("cupy_backends.cuda.api.driver.CUDADriverError")
cublas = with_status("cupy_backends.cuda.libs.cublas.CUBLASError")
pool = kind("cupy.cuda.memory.OutOfMemoryError", MemoryError)
compiler = kind("cupy.cuda.compiler.CompileException", Exception)
not_found = kind("cuda.pathfinder._dynamic_libs.load_dl_common.DynamicLibNotFoundError")

MEMORY, DRIVER, DEVICE = "GPU is out of memory", "too old for this CuPy", "no usable CUDA device"
CARD, LIBRARIES = "does not support the card", "cannot load CuPy or its CUDA libraries"
NO_DRIVER = runtime(35, "cudaErrorInsufficientDriver: CUDA driver version is insufficient")
NO_DEVICE = runtime(100, "cudaErrorNoDevice: no CUDA-capable device is detected")
FAILURES = [
    (pool("Out of memory allocating 1,024 bytes (allocated so far: 2,048 bytes)."), MEMORY),
    (runtime(2, "cudaErrorMemoryAllocation: out of memory"), MEMORY),
    (driver(2, "CUDA_ERROR_OUT_OF_MEMORY: out of memory"), MEMORY),
    (cublas(3, "CUBLAS_STATUS_ALLOC_FAILED"), MEMORY),
    (NO_DRIVER, DRIVER),
    (driver(222, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION: the provided PTX was compiled with"), DRIVER),
    (not_found('"cuda" is an NVIDIA driver library and can only be found via system'), DRIVER),
    (runtime(803, "cudaErrorSystemDriverMismatch: system has unsupported display"), "Restart"),
    (NO_DEVICE, DEVICE),
    (runtime(209, "cudaErrorNoKernelImageForDevice: no kernel image is available"), CARD),
    (driver(209, "CUDA_ERROR_NO_BINARY_FOR_GPU: no kernel image is available"), CARD),
    (compiler("nvrtc: error: invalid value for --gpu-architecture (-arch)\n"), CARD),
    (not_found('Failure finding "libnvrtc.so.12": No such file: libnvrtc.so.12\n  a\n'), LIBRARIES),
    (ImportError("libcufft.so.11: cannot open shared object file: No such file"), LIBRARIES),
    (RuntimeError("CuPy failed to load libnvrtc.so.12: OSError: libnvrtc.so.12"), LIBRARIES),
    (RuntimeError("Failed to find CUDA headers. Please install CUDA toolkit headers"), LIBRARIES),
]


def raising(error, module="cupy._core.core"):
    """A function of that module."""
    scope = {"__name__": module, "error": error}
    exec("def fail(*arguments, **options): raise error", scope)
    return scope["fail"]


def complaint(outcome):
    (line,) = [it for it in outcome.err.splitlines() if it.startswith("error: ")]
    assert outcome.status == 1
    assert outcome.err.endswith(f"{line}\n")
    return line


@pytest.mark.parametrize(("error", "words"), FAILURES, ids=lambda it: str(it)[:32])
def test_a_failure_in_a_job_is_one_line_with_its_cause(cnn, strict_cupy, error, words):
    strict_cupy.asarray = strict_cupy.empty = strict_cupy.zeros = raising(error)
    line = complaint(cnn("train", "digits", "--gpu"))
    assert words in line
    assert str(error)[:24] in line
    assert "fault in cnn" not in line


@pytest.mark.parametrize(
    ("error", "words"),
    [(NO_DRIVER, DRIVER), (NO_DEVICE, DEVICE), (runtime(999, "cudaErrorUnknown: unknown"), DEVICE)],
)
def test_a_failure_to_count_the_devices_names_its_cause(cnn, strict_cupy, error, words):
    strict_cupy.cuda.runtime.getDeviceCount = raising(error)
    assert words in complaint(cnn("train", "digits", "--gpu"))


def test_cupy_that_is_absent_is_told_from_cupy_that_is_broken(cnn, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert "not installed" in complaint(cnn("train", "digits", "--gpu"))

    (tmp_path / "cupy.py").write_text(
        "cause = ModuleNotFoundError('No module named cuda.bindings', name='cuda.bindings')\n"
        "raise ImportError('\\n====\\nFailed to import CuPy.\\n\\nIf you installed') from cause\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    del sys.modules["cupy"]
    line = complaint(cnn("train", "digits", "--gpu"))
    assert f"{LIBRARIES} (No module named cuda.bindings)" in line
    assert "not installed" not in line


@pytest.mark.parametrize(
    ("error", "module"),
    [
        (runtime(700, "cudaErrorIllegalAddress: an illegal memory access"), "cupy.cuda.stream"),
        (compiler('kernel.cu(3): error: identifier "x" is undefined'), "cupy.cuda.compiler"),
        (MemoryError("Unable to allocate 8.00 GiB for an array"), "cupy._core.core"),
        (ImportError("No module named 'onnx'"), "cnn_cli.models.onnx"),
        (RuntimeError("Failed to dlopen libmpi.so"), "cnn_cli.backends.cuda.backend"),
    ],
)
def test_other_failures_are_not_blamed_on_the_gpu(error, module):
    with pytest.raises(type(error)) as caught:
        raising(error, module)()
    assert explain(caught.value) is None
