"""Running one trial, running commands in turns, and judging the noise."""
