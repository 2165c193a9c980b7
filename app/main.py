"""The app's entry point: navigation only."""

import streamlit as st

from heedmap.app.workbench import jobs, keeping
from heedmap.app.workbench.navigation import frame, pages
from heedmap.app.workbench.worker import WarmUp

frame()
with jobs.page_run():
    page = st.navigation(pages(), expanded=True)
    keeping.sidebar()
    page.run()
WarmUp.start_if_idle()
