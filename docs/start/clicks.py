"""A stand-in for a shop's web server: `python clicks.py 1 2 3` writes those days of March 2026.

Each day is one CSV file, in time order, with all users mixed together. Visitors either browse or
mean to buy, and the log does not say which. On day 8 someone tries stolen cards at the checkout,
and on day 9 a swarm of bots reloads the cart.
"""

import random
import sys
from datetime import datetime, timedelta
from pathlib import Path

NEXT = {  # from a page to the next, in percent; the rest leave
    "browse": {
        "": {"home": 70, "product": 30},
        "home": {"product": 60, "search": 15, "help": 5},
        "search": {"product": 70, "search": 10},
        "product": {"product": 45, "home": 20, "cart": 5},
        "cart": {"product": 50, "checkout": 20},
        "checkout": {"receipt": 70},
        "receipt": {},
        "help": {"home": 30},
    },
    "buy": {
        "": {"search": 90, "home": 10},
        "home": {"search": 90},
        "search": {"product": 85, "search": 10},
        "product": {"reviews": 30, "cart": 45, "search": 20},
        "reviews": {"cart": 50, "product": 40},
        "cart": {"checkout": 80, "search": 15},
        "checkout": {"receipt": 80, "cart": 10},
        "receipt": {},
    },
}
AISLES = [  # a visitor keeps to one
    ["tent", "stove", "lantern", "mat"],
    ["kettle", "teapot", "mug", "tea"],
    ["bike", "helmet", "lock", "pump"],
]
ATTACKS = {
    8: {"mallory": ["product", "cart", *["checkout"] * 9]},
    9: {f"bot{number}": ["product", *["cart"] * 5] for number in range(200)},
}


def visit(intent, page=""):
    while True:
        moves = NEXT[intent][page]
        [page] = random.choices([*moves, None], [*moves.values(), 100 - sum(moves.values())])
        if page is None:
            return
        yield page


for day in map(int, sys.argv[1:]):
    random.seed(day)
    users = random.sample(range(5000), 2000)
    visits = {f"u{user}": visit("buy" if user % 3 == 0 else "browse") for user in users}
    visits |= ATTACKS.get(day, {})
    rows = []
    for user, pages in visits.items():
        time = datetime(2026, 3, day, 1) + timedelta(seconds=random.randrange(22 * 3600))
        aisle = random.choice(AISLES)
        for page in pages:
            time += timedelta(seconds=random.randrange(5, 90))
            item = random.choice(aisle) if page == "product" else ""
            rows.append(f"{time},{user},{page},{item}\n")
    folder = Path(f"clicks/date=2026-03-{day:02}")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "clicks.csv").write_text("time,user,page,item\n" + "".join(sorted(rows)))
