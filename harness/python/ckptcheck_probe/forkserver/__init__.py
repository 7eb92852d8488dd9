"""Forking runs from a process that has imported their libraries, for --fast and for experiments."""
