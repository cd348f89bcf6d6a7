"""Identity keys: reaching the store, reading key files, and the agent. None of it needs Paramiko."""
