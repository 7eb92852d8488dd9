"""What every Python process of a run loads. It is light, and imports neither the core nor a framework."""
