import unittest

from prices import format_price, parse_price
from receipt import total


class Prices(unittest.TestCase):
    def test_a_price_is_read(self):
        self.assertEqual(parse_price("3.50"), 350)

    def test_no_cent_is_lost(self):
        self.assertEqual(parse_price("19.99"), 1999)

    def test_a_price_is_written(self):
        self.assertEqual(format_price(1205), "12.05")


class Totals(unittest.TestCase):
    def test_a_small_order(self):
        self.assertEqual(total(["3.50", "1.25"]), "4.75")

    def test_a_large_order(self):
        self.assertEqual(total(["19.00", "11.00"]), "27.00")
