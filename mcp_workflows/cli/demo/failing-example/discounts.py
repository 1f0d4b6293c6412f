"""Discounts, rounded down to whole cents."""


def discount(cents):
    """A tenth off, from 20.00 on."""
    raise NotImplementedError
