"""Moves the key exchange and the packet layer into a device."""
