"""Small tables and detectors for the tests."""

import os

import numpy as np
import pandas as pd

from ocad import AnomalyClassifier
from ocad.data import DataModule, Labelled, UserTable
from ocad.tables import ReadOptions, find_files, load_table

FUZZED = int(os.environ.get("OCAD_FUZZ", "40"))
QUICK = ["model.width=16", "trainer.max_epochs=3", "logger=none"]
FEW_STEPS = {"epoch_steps": 10}  # where the features are tested, and not what the network learns


def flows(count, seed=0):
    """Normal traffic, in which `bytes` follows `packets`."""
    generator = np.random.default_rng(seed)
    packets = generator.integers(1, 40, count)
    return pd.DataFrame(
        {
            "host": [f"10.0.0.{number}" for number in generator.integers(1, 6, count)],
            "duration": generator.normal(20, 2, count).round(2),
            "packets": packets,
            "bytes": packets * 100 + generator.integers(0, 50, count),
            "secure": (generator.random(count) < 0.9).astype(int),
            "service": generator.choice(["web", "mail", "café"], count, p=[0.7, 0.2, 0.1]),
        }
    )


def labelled_flows(count=400, seed=0):
    """With 40 long and 40 heavy attacks at the end."""
    table = flows(count + 80, seed).assign(kind=["normal"] * count + ["long"] * 40 + ["heavy"] * 40)
    table.loc[table.kind == "long", "duration"] += 30
    table.loc[table.kind == "heavy", "bytes"] += 9000
    return table


def pairs(count, seed=0, shift=0.0):
    """`follower` stays close to `leader`, or with `shift` that far around from it. Both are uniform on their own."""
    generator = np.random.default_rng(seed)
    leader, other = generator.random((2, count))
    follower = (leader + shift) % 1 + generator.normal(0, 0.02, count)
    return pd.DataFrame({"leader": leader, "follower": follower.clip(0, 1), "other": other})


def train_detector(rows, model="theory", epoch_steps=None, **model_params):
    settings = {"width": 48, "learning_rate": 5e-3} | model_params
    data, loop = {"batch_size": 256, "epoch_steps": epoch_steps}, {"max_epochs": 20}
    estimator = AnomalyClassifier(model, model_params=settings, data_params=data, trainer_params=loop)
    return estimator.fit(rows).detector_


class Frames(DataModule):
    """Training and test rows from frames, with their groups in `kind` if they have one."""

    def __init__(self, train, test=None, **shared):
        super().__init__(**shared)
        self.frames = train, train if test is None else test

    def read_train(self):
        return self._labelled(self.frames[0])

    def read_test(self):
        return self._labelled(self.frames[1])

    @staticmethod
    def _labelled(frame):
        return Labelled.of(frame.drop(columns=["host", "kind"], errors="ignore"), frame.get("kind"))


def read_frame(path, **options):
    """A file as ocad reads it."""
    return load_table(find_files(path), ReadOptions(**options)).rows().whole().batch.to_pandas()


def connections(hours=6, seed=0, start=1_699_999_200, hosts=12):
    """A log of hosts that each make a few connections a minute. `start` is a whole hour."""
    generator, count = np.random.default_rng(seed), hours * hosts * 120
    return pd.DataFrame(
        {
            "ts": (start + np.sort(generator.random(count)) * hours * 3600).round(6),
            "host": [f"10.0.0.{number}" for number in generator.integers(1, hosts + 1, count)],
            "peer": [f"198.51.100.{number}" for number in generator.integers(1, 30, count)],
            "dst_port": generator.choice([443, 80, 53], count, p=[0.7, 0.2, 0.1]),
            "state": generator.choice(["SF", "S1"], count, p=[0.9, 0.1]),
            "bytes": generator.lognormal(6, 1, count).astype(int),
        }
    )


def scan(host, start, count=600, seconds=600):
    times, ports = start + np.arange(count) * seconds / count, 1000 + np.arange(count)
    return pd.DataFrame(
        {"ts": times, "host": host, "peer": "10.0.0.200", "dst_port": ports, "state": "REJ", "bytes": 0}
    )


def train_on_windows(records, model="graded", recipe=FEW_STEPS, **keys):
    data = {"entity": "host", "window": "5m"} | recipe | keys
    return AnomalyClassifier(model, fpr=0.02, data_params=data).fit(records).detector_


def readings(count, seed=0, start="2025-03-03", every="1min", level=50.0):
    """A sensor that varies by 1 around its level. It starts on a Monday."""
    values = np.random.default_rng(seed).normal(level, 1, count).round(3)
    return pd.DataFrame({"time": pd.date_range(start, periods=count, freq=every), "value": values})


def train_on_series(rows, recipe=FEW_STEPS, **keys):
    return AnomalyClassifier(fpr=0.01, data_params={"time": "time"} | recipe | keys).fit(rows).detector_


def stage_of(rows, **keys):
    """As training makes it, without any network."""
    return UserTable(train=rows, holdout=0, **keys).stage


def requests(count, seed=0):
    """An access log in the combined format, with a line every 20 seconds."""
    generator, lines = np.random.default_rng(seed), []
    for time in pd.date_range("2025-03-17 09:00", periods=count, freq="20s"):
        path, status = generator.choice(["/", "/app.js", "/shop?id=7"]), generator.choice([200, 200, 200, 304, 404])
        lines.append(
            f'198.51.100.{generator.integers(1, 9)} - - [{time:%d/%b/%Y:%H:%M:%S} +0100] "GET {path} HTTP/1.1" '
            f'{status} {generator.integers(200, 20_000)} "-" "Mozilla/5.0 (X11; Linux) Firefox/128.0"\n'
        )
    return "".join(lines)


def auth_log(lines, seed=0, start=0, odd=None):
    """A line a minute. Three users log in and out, and only `cy` runs commands. `odd` has other messages, by line."""
    draws, written = np.random.default_rng(seed), []
    for line in range(lines):
        user = draws.choice(["ana", "bo", "cy"])
        messages = [
            f"Accepted publickey for {user} from 10.0.0.{draws.integers(9)} port {draws.integers(1024, 65_000)} ssh2",
            f"pam_unix(sshd:session): session closed for user {user}",
            *([sudo(user)] if user == "cy" else []),
        ]
        time = pd.Timestamp("2025-03-03") + pd.Timedelta(seconds=start + 60 * line)
        message = (odd or {}).get(line, draws.choice(messages))
        written.append(f"{time:%Y-%m-%dT%H:%M:%SZ} web1 sshd[{100 + line}]: {message}\n")
    return written


def sudo(user, command="/usr/bin/apt update"):
    return f"{user} : TTY=pts/0 ; PWD=/home/{user} ; USER=root ; COMMAND={command}"
