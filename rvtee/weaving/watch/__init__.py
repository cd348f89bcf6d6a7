"""Turns what a client connection does into events. It changes no behaviour."""
