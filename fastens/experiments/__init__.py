"""Experiments made of several simulations."""
