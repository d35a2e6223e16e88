"""What a run is, and what it stores."""
