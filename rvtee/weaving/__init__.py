"""The only package that touches the private names of Paramiko."""

# Importing Paramiko weaves it, which imports this package's modules. None of them may be half-run by then.
import paramiko  # noqa: F401
