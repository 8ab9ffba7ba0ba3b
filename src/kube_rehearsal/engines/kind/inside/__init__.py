"""Holds the scripts that are copied into images and run inside containers.

Each Python file runs alone, with only the standard library. Read server.py, the stand-in, first. The shell
scripts set up a node. Any change here changes the tags of the images, except one to entrypoint.sh, which is
built into the base image.
"""
