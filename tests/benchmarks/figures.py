"""A line of the benchmark's table, which is Markdown."""

from dataclasses import dataclass

_WIDTHS = (52, 44, 24, 7)


def _line(*cells):
    return f"| {' | '.join(cell.ljust(width) for cell, width in zip(cells, _WIDTHS, strict=True))} |"


HEADING = _line("Measure", "Result", "Target", "Verdict") + "\n" + _line(*("-" * width for width in _WIDTHS))


@dataclass(frozen=True)
class Figure:
    measure: str
    result: str
    target: str = ""
    met: bool | None = None

    def __str__(self):
        return _line(
            self.measure, self.result, self.target, {True: "met", False: "MISSED", None: ""}[self.met]
        )


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 2 else f"{seconds * 1000:,.{int(seconds < 0.1)}f} ms"


def ratio(measure, ours, name, theirs, most, aim=None):
    """Two times, of which ours may be `most` times the other."""
    times = ours / theirs
    target = f"at most {most:g}x" + (f", aim {aim:g}x" if aim else "")
    return Figure(
        measure, f"{times:.2f}x: {duration(ours)}, {name} {duration(theirs)}", target, times <= most
    )


def quick(measure, seconds, milliseconds):
    return Figure(measure, duration(seconds), f"under {milliseconds} ms", seconds * 1000 < milliseconds)


def small(measure, size, megabytes):
    return Figure(measure, f"{size / 1e6:.1f} MB", f"under {megabytes} MB", size / 1e6 < megabytes)
