"""Streamlit's own command, with the slow imports made while the browser loads the page. `heedmap app` runs it."""

import gc
import runpy
import threading
import time
from importlib import import_module

from streamlit import runtime

FIRST_NEEDED = ("pandas", "torch")  # by the page itself, and then by its example


def import_once_serving() -> None:
    """Any sooner, and it would hold up the server, and with it the browser, which has a second's work of its own."""
    while not (runtime.exists() and runtime.get_instance().state != runtime.RuntimeState.INITIAL):
        if not threading.main_thread().is_alive():  # the server could not start
            return
        time.sleep(0.02)
    gc.disable()  # imports leave next to no garbage, and the search for it would take a fifth of their time
    try:
        for name in FIRST_NEEDED:
            import_module(name)
    finally:
        gc.enable()


if __name__ == "__main__":
    threading.Thread(target=import_once_serving, name="heedmap-imports").start()
    runpy.run_module("streamlit", run_name="__main__")
