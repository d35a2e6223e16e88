"""A session in each form that people take away."""
