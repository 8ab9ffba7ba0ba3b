"""Records what happens in a rehearsal, and stores it.

log.py has the history of one rehearsal, and recorder.py writes each change of the cluster into it. record.py
holds the histories of a whole run, and record_file.py stores that as history.jsonl.gz.
"""
