"""The GPUs that this build of torch can use, which may be fewer than it counts."""

import torch


def usable_gpus() -> int:
    """`device_count` asks the driver alone, so it also counts GPUs whose driver is too old for this build."""
    if not torch.cuda.is_available() or _is_too_old():
        return 0
    return torch.cuda.device_count()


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
