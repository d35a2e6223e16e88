"""Lists and tables: their item models, and the views that need more than Qt has."""
