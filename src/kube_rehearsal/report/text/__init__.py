"""Writes the reports that are text: the terminal output, summary.md and junit.xml. Read terminal.py first."""
