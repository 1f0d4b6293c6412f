"""Prices, in whole cents."""


def parse_price(text):
    """Gives 350 for "3.50"."""
    raise NotImplementedError


def format_price(cents):
    """Gives "3.50" for 350."""
    raise NotImplementedError
