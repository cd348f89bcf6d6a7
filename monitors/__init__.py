"""Automata as data, verdicts and trace files."""
