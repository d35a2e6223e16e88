"""What a configuration needs on each device."""
