"""The window. `state` holds what it knows, the widgets show that, and `controllers` connect the two."""
