"""A whole run of a command: its options, the driver, work side by side, and the folder of results."""
