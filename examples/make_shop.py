"""Write a made-up shop's orders to events.csv, and its catalogue to products.csv.

Customers have two hobbies each, which show in both departments. They buy food again and again, and a kitchen
tool once. Every product has a week in which it is in fashion, and a few are launched along the way.
"""

import argparse

import numpy as np
import pandas as pd

HOBBIES = {
    "tea": {"food": ["green tea", "black tea", "chai", "honey"], "kitchen": ["teapot", "kettle", "tea strainer"]},
    "coffee": {
        "food": ["coffee beans", "ground coffee", "oat milk", "biscotti"],
        "kitchen": ["coffee grinder", "moka pot", "milk frother"],
    },
    "baking": {"food": ["flour", "yeast", "cocoa", "vanilla"], "kitchen": ["loaf tin", "whisk", "rolling pin"]},
    "pasta": {"food": ["spaghetti", "pesto", "parmesan", "olive oil"], "kitchen": ["colander", "grater", "pasta pot"]},
    "sushi": {"food": ["sushi rice", "nori", "soy sauce", "wasabi"], "kitchen": ["rice cooker", "sushi mat", "knife"]},
    "grill": {"food": ["sausages", "mustard", "buns", "marinade"], "kitchen": ["grill pan", "tongs", "skewers"]},
}
PRICE_LEVELS = {"Acme": 0.7, "Bolt": 0.9, "Cedar": 1.2, "Dune": 1.8}
USUAL_PRICES = {"food": 5, "kitchen": 25}
OPENING = pd.Timestamp("2024-04-08")
DAYS = 84  # so the log ends on 30 June


def make_products(random):
    products = pd.DataFrame(
        {
            "item_id": f"{brand} {name}".lower().replace(" ", "-"),
            "domain": domain,
            "title": f"{brand} {name}",
            "category": hobby,
            "brand": brand,
            "price": round(USUAL_PRICES[domain] * level * random.uniform(0.6, 1.4), 2),
            "in_stock": int(random.random() < 0.9),
        }
        for hobby, departments in HOBBIES.items()
        for domain, names in departments.items()
        for name in names
        for brand, level in PRICE_LEVELS.items()
    )
    count = len(products)
    launch_days = np.where(random.random(count) < 0.1, random.integers(DAYS, size=count), 0)
    return products.assign(available_from=OPENING + pd.to_timedelta(launch_days, "D"))


def make_events(products, customers, random):
    appeal = random.lognormal(sigma=0.6, size=len(products))
    peak_days = random.uniform(0, DAYS, size=len(products))
    launch_days = (products["available_from"] - OPENING).dt.days.to_numpy()
    is_food = (products["domain"] == "food").to_numpy()
    lines = []
    for customer in range(1, customers + 1):
        in_hobbies = products["category"].isin(random.choice(list(HOBBIES), 2, replace=False))
        of_brand = products["brand"] == random.choice(list(PRICE_LEVELS))
        taste = appeal * np.where(in_hobbies, 20, 1) * np.where(of_brand, 4, 1)
        for day in np.sort(random.uniform(0, DAYS, size=random.integers(3, 12))):
            fashion = 1 + 5 * np.exp(-(((day - peak_days) / 5) ** 2))
            weights = taste * fashion * (launch_days <= day)
            order = random.choice(len(products), random.integers(1, 4), replace=False, p=weights / weights.sum())
            taste[order] *= np.where(is_food[order], 2, 0)
            lines += [(f"u{customer:04}", product, day) for product in order]
    users, rows, days = zip(*lines, strict=True)
    events = products.loc[list(rows), ["item_id", "domain"]]
    events.insert(0, "user_id", users)
    events["timestamp"] = (OPENING + pd.to_timedelta(days, "D")).floor("s")
    return events.sort_values("timestamp", kind="stable")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--customers", type=int, default=800)
    customers = parser.parse_args().customers
    random = np.random.default_rng(0)
    products = make_products(random)
    events = make_events(products, customers, random)
    # Mode "x" refuses to overwrite files of these names, which may be a real shop's.
    try:
        events.to_csv("events.csv", index=False, mode="x")
        products.to_csv("products.csv", index=False, mode="x")
    except FileExistsError as error:
        parser.exit(1, f"{error.filename} exists already. Move it, or run this in another folder.\n")
    print(f"Wrote {len(events):,} order lines to events.csv, and {len(products)} products to products.csv.")
