"""The gold customers with open orders that are over three days late, and what those are worth."""

import asyncio

orders = [order for order in await shop__orders() if order["status"] == "open"]
shipments = await asyncio.gather(*[shop__shipment(id=order["id"]) for order in orders])
owed: dict[int, int] = {}
for order, shipment in zip(orders, shipments):
    if shipment["days_late"] > 3:
        owed[order["customer"]] = owed.get(order["customer"], 0) + order["cents"]
for customer in await asyncio.gather(*[shop__customer(id=number) for number in sorted(owed)]):
    if customer["tier"] == "gold":
        print(customer["name"], owed[customer["id"]])
