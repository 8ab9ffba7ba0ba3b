"""How large an input may be. docs/inputs.md states each limit."""

GIB = 1024**3

# The most that Kubernetes supports in one cluster, by its page "Considerations for large clusters".
MAX_NODES = 5000
MAX_PODS = 150_000

# One file, standard input, what a program renders, or what is kept of an archive.
MAX_BYTES = GIB
MAX_ALIASED_VALUES = 1_000_000
MAX_ALIASED_CHARACTERS = 100_000_000
MAX_ARCHIVE_ENTRIES = 500_000
# An archive may always unpack to SMALL_ARCHIVE_BYTES, and beyond that to this many times its own size.
MAX_ARCHIVE_RATIO = 300
SMALL_ARCHIVE_BYTES = 64 * 1024**2
MAX_CHART_DEPTH = 20
MAX_RENDER_SECONDS = 300

TOO_LARGE = f"is larger than the limit of {MAX_BYTES // GIB} GiB"
