"""Charts and painted text, built from results alone."""
