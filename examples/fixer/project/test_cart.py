import unittest

from cart import total


class TotalTest(unittest.TestCase):
    def test_sum(self):
        self.assertEqual(total([250, 750]), 1000)

    def test_discount(self):
        self.assertEqual(total([1000], percent_off=10), 900)
