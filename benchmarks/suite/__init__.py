"""The asv suite. Each list of parameters starts with its smallest size, which the tests run."""
