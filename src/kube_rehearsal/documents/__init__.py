"""Turns the bytes of a user's file into plain JSON values that keep the line of every field.

Start with document.py, which calls the YAML or JSON parser. schema.py checks the types of a whole value at
once, and fields.py reads a value one field at a time. Their errors name the file, the line and the cause.
"""
