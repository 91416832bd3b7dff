"""Write a synthetic table of visits to a shop: `python make_visits.py FILE`."""

import csv
import datetime
import math
import random
import sys

SITES = {"search": 0.8, "mail": 0.2, "social": -0.7, "direct": 0.0}

random.seed(0)
with open(sys.argv[1], "w", newline="") as file:  # noqa: PTH123
    table = csv.writer(file)
    table.writerow(["visit", "time", "site", "device", "pages", "basket", "bought"])
    for visit in range(20_000):
        time = datetime.datetime(2026, 1, 1) + datetime.timedelta(0, random.randrange(365 * 86400))
        site, device = random.choice(list(SITES)), random.choice(["phone", "laptop"])
        pages = int(random.lognormvariate(1.5, 1.3))
        basket = round(random.uniform(5, 200), 2) if random.random() < 0.4 else ""
        margin = SITES[site] + 0.6 * math.log1p(pages) + 1.5 * bool(basket) - (time.hour < 6) - 2.5
        margin += 1.5 * ((site, device) == ("social", "phone"))
        bought = "yes" if random.random() < 1 / (1 + math.exp(-margin)) else "no"
        table.writerow([f"{visit:06}", time, site, device, pages, basket, bought])
