"""The pages, named as their controllers are. A page shows what it is given, and signals what the user does."""
