"""Shows a result to people and to CI systems.

text/ has the terminal output, summary.md and junit.xml, allure/ has report.html, and timeline/ has
timeline.svg. They take their phrases from wording.py, grouping.py and fleet.py, so that all say the same.
Read text/terminal.py first.
"""
