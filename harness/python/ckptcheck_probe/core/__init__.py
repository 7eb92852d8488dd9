"""The census of live state and the experiments on it. Nothing here imports a framework."""
