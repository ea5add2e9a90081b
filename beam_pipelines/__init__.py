"""Whole jobs and the command line. The command line and `lenses` are public; the other modules are not."""
