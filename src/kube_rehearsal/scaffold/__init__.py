"""Writes the starter test suite of `rehearse init`, from the files in templates/.

Start at suite.py. workflows.py adds the nightly CI workflow.
"""
