"""The one loop, its runner and its results."""
