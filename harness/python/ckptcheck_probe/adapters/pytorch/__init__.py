"""The trace of a PyTorch script, and what the census needs to know about PyTorch."""
