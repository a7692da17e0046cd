"""Integer arithmetic on sizes."""


def ceil_div(count: int, size: int) -> int:
    return (count + size - 1) // size


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple
