"""Typed Python over the device library."""
