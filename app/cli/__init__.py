"""The command line. Results go to stdout, and progress to stderr."""
