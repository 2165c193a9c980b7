"""The labels of the controls that stand for the library's arguments. Widgets and messages both read them here."""

CONTROLS = {
    "against": "Against",
    "at": "Time of prediction",
    "baseline": "Baseline",
    "budget": "Most steps",
    "date_order": "Order of dates",
    "encoding": "Encoding",
    "max_tokens": "Most tokens",
    "samples": "Shapley samples",
    "score": "Score",
    "seed": "Seed",
    "sheet": "Sheet",
    "steps": "Fixed steps",
    "window_hours": "Window, in hours",
}
