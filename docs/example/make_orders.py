"""Write made-up orders of a shop: a checked year, and a new month in which five cells are wrong."""

import numpy as np
import pandas as pd

PRODUCTS = pd.DataFrame(
    {
        "product": ["kettle", "toaster", "novel", "atlas", "tent", "lantern"],
        "department": ["kitchen", "kitchen", "books", "books", "outdoors", "outdoors"],
        "usual_price": [35, 50, 12, 40, 180, 25],
    }
)


def orders(count: int, first: int) -> pd.DataFrame:
    generator = np.random.default_rng(first)
    rows = PRODUCTS.sample(count, replace=True, random_state=first).reset_index(drop=True)
    rows.insert(0, "order_id", first + np.arange(count))
    rows["price"] = (rows.pop("usual_price") * generator.uniform(0.85, 1.15, count)).round(2)
    rows["quantity"] = generator.geometric(0.5, count)
    rows["postage"] = generator.choice([0, 4.9, np.nan], count, p=[0.3, 0.6, 0.1])
    rows["total"] = (rows.price * rows.quantity + rows.postage.fillna(0)).round(2)
    return rows


orders(5000, first=10_000).to_csv("checked.csv", index=False)
new = orders(500, first=20_000)
new.loc[11, "total"] *= 3
new.loc[122, "total"] /= 2
new.loc[233, "price"] *= 10
new.loc[344, "quantity"] += 3
new.loc[455, "department"] = "books" if new.department[455] != "books" else "kitchen"
new.round(2).to_csv("new.csv", index=False)
