"""Running a project's checks, reading their results, and judging work by them."""
