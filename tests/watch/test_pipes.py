"""These wait for output while the input is still open. How soon it comes is for `make bench` to say."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.making import connections, flows
from tests.running import read_scores, script, wait_for
from tests.watch.logs import has_lines


def write_slowly(pipe, header, first, second, third):
    """The second line stays unfinished until the first has been scored."""
    pipe.write(header + first + second[:9])
    wait_for(has_lines("out.csv", 2))
    pipe.write(second[9:] + third)
    wait_for(has_lines("out.csv", 4))


def test_standard_input_is_scored_as_it_comes(ocad, detector, detector_file):
    rows, command = flows(3, seed=1), [script("score"), f"detector={detector_file}", "input=-"]
    with Path("out.csv").open("wb") as out, subprocess.Popen(command, bufsize=0, stdin=-1, stdout=out) as process:
        write_slowly(process.stdin, *rows.to_csv(index=False).encode().splitlines(keepends=True))
    assert process.returncode == 0
    assert list(read_scores("out.csv").score) == pytest.approx(detector.score(rows), rel=1e-5)


@pytest.fixture
def score_pipe(ocad):
    """Score a named pipe in this process, while `write` fills it in another thread."""

    def score(write, *keys):
        def fill():
            with Path("pipe").open("wb", buffering=0) as pipe:
                write(pipe)

        os.mkfifo("pipe")
        with ThreadPoolExecutor(1) as thread:
            filled = thread.submit(fill)
            outcome = ocad("score", "input=pipe", *keys)
            os.close(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK))  # or a writer that nobody heard would wait for good
        outcome.succeeded()
        filled.result()

    return score


def test_a_slow_pipe_of_json_is_scored_as_it_comes(score_pipe, detector, detector_file):
    rows = flows(3, seed=1)
    lines = rows.to_json(orient="records", lines=True).encode().splitlines(keepends=True)
    with Path("out.csv").open("wb") as out:
        keys = [f"detector={detector_file}", f"output=/dev/fd/{out.fileno()}"]
        score_pipe(lambda pipe: write_slowly(pipe, b"", *lines), *keys)
    assert list(read_scores("out.csv").score) == pytest.approx(detector.score(rows), rel=1e-5)


def test_a_slow_pipe_gives_the_list_that_a_file_gives(ocad, score_pipe, windows_file):
    def write(pipe):
        pipe.write(text[:120_000])  # more than a pipe holds, so it waits for the reader
        time.sleep(1)
        pipe.write(text[120_000:])

    text = connections(2, seed=4).sample(frac=1, random_state=0).to_csv(index=False).encode()
    Path("log.csv").write_bytes(text)
    keys = [f"detector={windows_file}", "fpr=0.2", "by=[host]"]
    ocad("score", *keys, "input=log.csv", "output=file.csv").succeeded()
    score_pipe(write, *keys, "output=pipe.csv")
    file, pipe = (read_scores(name)[["host", "windows", "priority"]] for name in ("file.csv", "pipe.csv"))
    assert pipe.equals(file)
