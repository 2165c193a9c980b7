"""The app's entry point: navigation only."""

import streamlit as st

from heedmap.app.widgets import jobs
from heedmap.app.widgets.navigation import frame, pages

frame()
with jobs.page_run():
    st.navigation(pages(), expanded=True).run()
