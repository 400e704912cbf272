"""Progress bars, which appear only on a terminal and only for work that takes a while."""

from typing import Any

from tqdm import tqdm


def progress_bar(description: str, total: int | None, unit: str, **options: Any) -> tqdm:
    settings = {"unit_scale": True, "leave": False, "delay": 0.5, "disable": None} | options
    return tqdm(desc=description, total=total, unit=unit, **settings)
