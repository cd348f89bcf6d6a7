"""One import makes Paramiko connections trustworthy."""
