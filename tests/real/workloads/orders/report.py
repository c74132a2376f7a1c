"""Sums the orders in the file that is named, and exits with the number of customers."""

import json
import re
import sys
from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path


def weigh(item: str) -> tuple[str, int]:
    name, grams = re.fullmatch(r"(\w+), (\d+) g", item).groups()
    return name, int(grams)


def report(path: Path) -> int:
    spent: dict[str, Decimal] = defaultdict(Decimal)
    sold: Counter[str] = Counter()
    for order in json.loads(path.read_text(encoding="utf-8")):
        name, grams = weigh(order["item"])
        spent[order["customer"]] += Decimal(order["price"]) * order["count"]
        sold[name] += grams * order["count"]
    print(json.dumps(spent, default=str, sort_keys=True))
    print(sold.most_common(), sum(spent.values()).sqrt())
    print(Counter(str(sum(n**3 for n in range(1_000_000)) ** 50)).most_common(3))
    return len(spent)


sys.exit(report(Path(sys.argv[1])))
