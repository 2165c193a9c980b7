"""Self-contained exports: reports, data and figures."""

FIGURE_VIEWS = ("evidence", "details", "attention", "inside")
