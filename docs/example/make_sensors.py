"""Write made-up readings of a pump, as a long table of time, tag and value. In the last week, three things go wrong."""

import numpy as np
import pandas as pd

generator = np.random.default_rng(0)
times = pd.date_range("2026-03-02", "2026-04-05 23:50", freq="10min", tz="Europe/Berlin")
is_working = (times.hour >= 6) & (times.hour < 18) & (times.day_of_week < 5)
pump = pd.DataFrame(index=times)
pump["flow"] = 5 + 35 * is_working + generator.normal(0, 1, len(times))
pump["temperature"] = 60 + generator.normal(0, 0.8, len(times))
pump["energy"] = 18_000 + (0.2 + is_working + generator.normal(0, 0.03, len(times))).cumsum()

pump.loc["2026-03-31 02:00":"2026-03-31 03:00", "flow"] += 35  # as by day, but at night
pump.loc["2026-04-01 09:00":"2026-04-01 15:00", "temperature"] = 60.2  # the sensor sticks
pump.loc["2026-04-03 12:00":, "temperature"] += 6  # and stays warmer from then on

readings = pump.round(2).tz_localize(None).melt(var_name="tag", ignore_index=False).reset_index(names="time")
is_last_week = readings.time >= "2026-03-30"
readings[~is_last_week].to_csv("march.csv", index=False)
readings[is_last_week].to_csv("this-week.csv", index=False)
