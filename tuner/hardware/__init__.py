"""What a machine is, and how busy it is."""
