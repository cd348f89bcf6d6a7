"""The SSH event vocabulary and properties."""
