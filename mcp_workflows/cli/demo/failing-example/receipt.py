"""The sum at the foot of a receipt."""

from discounts import discount
from prices import format_price, parse_price


def total(prices):
    cents = sum(map(parse_price, prices))
    return format_price(cents - discount(cents))
