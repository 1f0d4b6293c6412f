import unittest

from words import counted


class Words(unittest.TestCase):
    def test_one(self):
        self.assertEqual(counted(1, "apple"), "1 apple")

    def test_several(self):
        self.assertEqual(counted(2, "apple"), "2 apples")
