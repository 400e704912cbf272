"""The GPUs that this build of torch can use, which may be fewer than it counts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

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
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def load_linear_algebra(device: torch.device) -> None:
    """torch loads it for CUDA at the first call, and fails if several threads make that call at once."""
    if device.type == "cuda":
        torch.linalg.solve_ex(torch.eye(1, device=device), torch.ones(1, device=device))


@asking_cuda_itself()
def usable_gpus() -> int:
    """`device_count` asks the driver alone, so it also counts GPUs whose driver is too old for this build."""
    if not torch.cuda.is_available() or _is_too_old():
        return 0
    return torch.cuda.device_count()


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


def _is_too_old() -> bool:
    """Such a GPU counts as available, and then fails at its first kernel."""
    names = torch.cuda.get_arch_list() if torch.version.cuda else []
    built_for = [int(name.removeprefix("sm_").rstrip("af")) for name in names if name.startswith("sm_")]
    if not built_for:
        return False
    major, minor = torch.cuda.get_device_capability()
    return 10 * major + minor < min(built_for)
