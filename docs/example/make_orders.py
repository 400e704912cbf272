"""Write made-up orders of a shop, in which nine cells are wrong."""

import numpy as np
import pandas as pd

PRODUCTS = pd.DataFrame(
    {
        "product": ["kettle", "toaster", "novel", "atlas", "tent", "lantern"],
        "department": ["kitchen", "kitchen", "books", "books", "outdoors", "outdoors"],
        "usual_price": [35, 50, 12, 40, 180, 25],
    }
)
CITIES = {"021": "Boston", "191": "Philadelphia", "606": "Chicago", "802": "Denver", "981": "Seattle"}
STATES = {"Boston": "MA", "Philadelphia": "PA", "Chicago": "IL", "Denver": "CO", "Seattle": "WA"}
COUNT = 3000

generator = np.random.default_rng(0)
orders = PRODUCTS.sample(COUNT, replace=True, random_state=0).reset_index(drop=True)
orders.insert(0, "order_id", 10_000 + np.arange(COUNT))
orders.insert(1, "date", (np.datetime64("2026-01-01") + np.sort(generator.integers(365, size=COUNT))).astype(str))
orders["zip"] = generator.choice([f"{area}{number:02}" for area in CITIES for number in range(1, 41)], COUNT)
orders["city"] = orders["zip"].str[:3].map(CITIES)
orders["state"] = orders["city"].map(STATES)
orders["price"] = (orders.pop("usual_price") * generator.uniform(0.85, 1.15, COUNT)).round(2)
orders["quantity"] = generator.geometric(0.5, COUNT)
orders["postage"] = generator.choice([0, 4.9, np.nan], COUNT, p=[0.3, 0.6, 0.1])
orders["total"] = (orders.price * orders.quantity + orders.postage.fillna(0)).round(2)

orders = orders.astype({"quantity": object})
orders.loc[111, "total"] *= 10
orders.loc[422, "price"] *= 10
orders.loc[733, "department"] = "kitchen"
orders.loc[1044, "city"] = "Denver"
orders.loc[1355, "city"] = "Philadlphia"
orders.loc[1666, "product"] = "atls"
orders.loc[1977, "quantity"] = "l"
orders.loc[2288, "date"] = "10/04/2026"
orders.loc[2599, "date"] = "2026-11-31"
orders.round(2).to_csv("orders.csv", index=False)
