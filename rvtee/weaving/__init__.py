"""The only package that touches the private names of Paramiko."""
