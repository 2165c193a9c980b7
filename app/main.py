"""The app's entry point, which Streamlit runs from the top at every interaction."""

from heedmap.app.workbench import jobs, keeping, models, navigation
from heedmap.app.workbench.worker import warm_up

with jobs.page_run():
    page = navigation.frame()
    keeping.sidebar()
    page.run()
if models.any_loaded():  # every job waits for it, and whoever only reads results has no use for it
    warm_up()
