"""Distinguishes the files that kube-rehearsal wrote from the user's own, so that only ours are ever replaced.

Read output_folder.py first, which keeps a list of checksums in each output folder. recognition.py judges a
file by its content where there is no such list.
"""
