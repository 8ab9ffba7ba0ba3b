# What a release left holds features and programs, which are data here and not tests.
collect_ignore = ["ee04d7d"]
