"""What every layer needs: errors, units, text, files, the options and the knobs."""
