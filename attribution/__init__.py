"""Problems, methods, checks and results. Nothing here knows a model."""
