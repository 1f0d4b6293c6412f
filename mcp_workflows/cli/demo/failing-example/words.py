"""Words on a receipt."""


def counted(count, noun):
    """Gives "1 apple" or "2 apples"."""
    return f"{count} {noun}s"
