"""Running other people's networks exactly as their owners do."""
