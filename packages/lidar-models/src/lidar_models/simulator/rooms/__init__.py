"""Furnished rooms, as an RGB-D camera sees them."""

from .views import View, simulate_room

__all__ = ["View", "simulate_room"]
