"""Open a JSON export again, with no model."""

from heedmap.app.figures.blocks import Note
from heedmap.app.report.files import read
from heedmap.app.views.whole import require_drawable
from heedmap.app.widgets.blocks import draw
from heedmap.app.widgets.inputs import upload
from heedmap.app.widgets.jobs import background
from heedmap.app.widgets.workbench import show_result, start_page

start_page("saved")
file = upload("A result that Heedmap exported as JSON", "saved", ["json", "gz"])
if file is None:
    draw(Note("On any task's page, choose Export, then Result (JSON)."))
elif result := background(("saved", file), lambda: require_drawable(read(file)), "Opening"):
    draw(Note(f"Made with {result.model}."))
    show_result(result)
