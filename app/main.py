"""The app's entry point: navigation only."""

import streamlit as st

from heedmap.app.workbench import jobs
from heedmap.app.workbench.navigation import frame, pages

frame()
with jobs.page_run():
    st.navigation(pages(), expanded=True).run()
