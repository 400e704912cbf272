"""Write a made-up week of network flows, and an eighth day on which one host sends out far too much."""

import numpy as np
import pandas as pd

SERVICES = pd.DataFrame({"dst_port": [443, 53, 25], "protocol": [6, 17, 6], "size": [900, 80, 400]})


def flows(day: int, count: int = 1000) -> pd.DataFrame:
    generator = np.random.default_rng(day)
    service = SERVICES.sample(count, replace=True, weights=[7, 2, 1], random_state=day).reset_index(drop=True)
    packets = generator.geometric(np.where(service.protocol == 17, 0.7, 0.05))
    seconds = np.sort(generator.integers(0, 86_400, count))
    return pd.DataFrame(
        {
            "time": pd.Timestamp(2025, 3, day) + pd.to_timedelta(seconds, "s"),
            "src_ip": [f"10.0.0.{host}" for host in generator.integers(2, 30, count)],
            "dst_port": service.dst_port,
            "protocol": service.protocol,
            "packets": packets,
            "bytes": (packets * service["size"] * generator.uniform(0.8, 1.2, count)).astype(int),
            "duration": (packets * generator.uniform(0.01, 0.1, count)).round(3),
        }
    )


for day in range(1, 8):
    flows(day).to_csv(f"day{day}.csv", index=False)
today = flows(8)
leak = today.index[(today.src_ip == "10.0.0.17") & (today.dst_port == 53)]
today.loc[leak, "bytes"] *= 5000
today.to_csv("today.csv", index=False)
