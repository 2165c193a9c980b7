"""Waiting for a page under Streamlit's `AppTest`, which does not rerun by itself when a job ends."""

import time

import pytest

PATIENCE = 120  # seconds


def run_until(page, text):
    """Run the page until it shows the text, and return all that it shows."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        assert not page.run(timeout=PATIENCE).exception
        if text in (shown := " ".join(str(node.proto) for node in page.main)):
            return shown
        time.sleep(0.1)  # a job's thread needs the interpreter too
    pytest.fail(f"the page never showed {text!r}: {shown[-2000:]}")
