import argparse
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.reproduce import figures, sigmoid, tables
from benchmarks.reproduce.published import SHORTENED, TABLES

ROOT = Path(__file__).parents[2]
STEPS = {  # each step's preset and folder
    "zhou_table5": ("zhou_table5", "zhou"),
    "zhou_table3": ("zhou_table3", "zhou"),
    "sigmoid": ("zhou_table5", "zhou"),
    "zhou_figure1": ("zhou_figure1", "figure1"),
    "lau": ("lau_table2", "lau"),
    "lau_schedule": ("lau_schedule", "lau_schedule"),
    "margins": ("margins", "margins"),
    "rates": ("rates", "rates"),
    "open_space": ("open_space", "open_space"),
}
VARIANTS = {name: tuple(table.rows) for name, table in TABLES.items()} | {"sigmoid": sigmoid.VARIANTS}


def sweeps(step: str, in_full: bool) -> list[list[str]]:
    """The keys of each command of a step. `choice` makes a lone variant a swept one, which names its folder."""
    if step not in VARIANTS:
        return [[]]
    shortened = [] if in_full else [row for row in VARIANTS[step] if row in SHORTENED]
    whole = [row for row in VARIANTS[step] if row not in shortened]
    return [
        [f"variant={','.join(whole)}"],
        *([f"variant=choice({row})", "seed=0", *SHORTENED[row]] for row in shortened),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description="Rerun the papers. Stop at any time: the same command goes on.")
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"of {', '.join(STEPS)} (default: all)")
    parser.add_argument("--runs", type=Path, default=Path("outputs/reproduce"))
    parser.add_argument("--slow", action="store_true", help=f"run {', '.join(SHORTENED)} in full; use other --runs")
    parser.add_argument("--no-training", action="store_true", help="write the page from the runs that are there")
    parser.add_argument("--launcher", default="local", choices=["local", "slurm"])
    arguments = parser.parse_args()
    if unknown := set(arguments.steps) - set(STEPS):
        parser.error(f"there is no step {unknown.pop()}")
    runs, pictures = arguments.runs, ROOT / "docs/pictures"
    writers: dict[str, Callable[[], str]] = {
        name: partial(tables.comparison, table, runs) for name, table in TABLES.items()
    }
    drawings = {"zhou_figure1": figures.figure1, "rates": figures.rates, "open_space": figures.open_space}
    writers |= {name: partial(draw, runs, pictures) for name, draw in drawings.items()}
    writers["sigmoid"] = partial(sigmoid.table, runs)
    writers["margins"] = partial(tables.margins, runs)
    for step in arguments.steps or STEPS:
        if not arguments.no_training:
            preset, folder = STEPS[step]
            keys = [f"experiment={preset}", f"hydra.sweep.dir='{runs / folder}'", f"launcher={arguments.launcher}"]
            for own in sweeps(step, arguments.slow):
                if code := subprocess.run([sys.executable, ROOT / "train.py", *keys, *own], check=False).returncode:
                    sys.exit(code)
        tables.fill(ROOT / "docs/results.md", step, writers[step]())
    print("The figures are in docs/results.md.")


main()
