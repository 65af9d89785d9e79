"""Writing a measured number for people to read."""


def figure(value: float, written_out_below: float = 1e5) -> str:
    """Returns a number in two or three digits."""
    if value != 0 and not 1e-3 <= abs(value) < written_out_below:
        return f"{value:.2g}".replace("e+", "e").replace("e0", "e").replace("e-0", "e-")
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
