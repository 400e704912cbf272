"""The GPUs that this build of torch can use, which may be fewer than it counts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_ONLY_COUNTING = "PYTORCH_NVML_BASED_CUDA_CHECK"


@contextmanager
def asking_cuda_itself() -> Iterator[None]:
    """Importing Lightning makes `torch.cuda.is_available` only count GPUs, whether or not their driver is too old.

    Lightning and torch's optimizers would then call into CUDA and crash, even in a fit on the CPU.
    """
    earlier = os.environ.pop(_ONLY_COUNTING, None)
    try:
        yield
    finally:
        if earlier is not None:
            os.environ[_ONLY_COUNTING] = earlier


def seed_generators(seed: int, device: torch.device) -> None:
    """The CPU's and this device's. `torch.manual_seed` would also seed GPUs that other work is using."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def load_linear_algebra(device: torch.device) -> None:
    """torch loads it for CUDA at the first call, and fails if several threads make that call at once."""
    if device.type == "cuda":
        torch.linalg.solve_ex(torch.eye(1, device=device), torch.ones(1, device=device))


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """Without waiting for the GPU. `non_blocking` alone may still wait, unless the memory is pinned."""
    if not tensor.is_cpu or device.type == "cpu":
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)


@asking_cuda_itself()
def usable_gpus() -> list[int]:
    """`device_count` asks the driver alone, so it also counts GPUs whose driver is too old for this build."""
    if not torch.cuda.is_available():
        return []
    return [gpu for gpu in range(torch.cuda.device_count()) if _has_kernels(gpu)]


def gpu_gigabytes(gpu: int) -> float:
    return float(torch.cuda.get_device_properties(gpu).total_memory / 2**30)


def why_unusable() -> str | None:
    """A sentence, if torch counts GPUs that it cannot use."""
    if usable_gpus() or not torch.cuda.device_count():
        return None
    build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
    return (
        f"torch {torch.__version__}, built {build}, cannot use this machine's GPU. "
        "docs/install.md says which torch suits which driver and GPU."
    )


def _has_kernels(gpu: int) -> bool:
    """One that is too old or too new for the build counts as available, and then fails at its first kernel."""
    targets = torch.cuda.get_arch_list() if torch.version.cuda else []
    return not targets or any(_runs_on(target, torch.cuda.get_device_capability(gpu)) for target in targets)


def _runs_on(target: str, capability: tuple[int, int]) -> bool:
    """By NVIDIA's rules. `sm_86` runs on 8.6 to 8.9, and `compute_86` on anything later too.

    The suffix `f` keeps it to its major version, and `a` to its very own.
    """
    kind, _, version = target.partition("_")
    built_for = divmod(int(version.rstrip("af")), 10)
    if version.endswith("a"):
        return capability == built_for
    is_portable = kind == "compute" and not version.endswith("f")
    return capability >= built_for and (is_portable or capability[0] == built_for[0])
