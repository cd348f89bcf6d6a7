"""Mends the faults of Paramiko, slowness among them. `harden=0` leaves all of this off."""
