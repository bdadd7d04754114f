def total(cents: list[int], percent_off: int = 0) -> int:
    return sum(cents) - percent_off
