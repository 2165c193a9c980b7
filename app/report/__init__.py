"""Self-contained HTML, JSON and CSV exports."""
