# The stored results hold saved features, which are data here and not tests.
collect_ignore = ["first_release"]
