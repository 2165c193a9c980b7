"""Explain a Hugging Face text classifier."""

from heedmap.app.workbench.family_page import family_page

family_page("classify")
