"""Sets how large and how deeply nested an input may be. The manual states each of these limits."""

GIB = 1024**3

# Kubernetes supports this many in one cluster, by its page "Considerations for large clusters".
MAX_NODES = 5000
MAX_PODS = 150_000

# This applies to one file, to standard input, to the output of Helm or Kustomize, and to the files that are
# kept from one archive.
MAX_BYTES = GIB
# These two limit what the YAML aliases of one file may expand to.
MAX_ALIASED_VALUES = 1_000_000
MAX_ALIASED_CHARACTERS = 100_000_000
MAX_ARCHIVE_ENTRIES = 500_000
# An archive may always unpack to SMALL_ARCHIVE_BYTES, and beyond that to this many times its own size.
MAX_ARCHIVE_RATIO = 300
SMALL_ARCHIVE_BYTES = 64 * 1024**2
# This is far beyond any real object, and well within Python's recursion limit for code that walks one.
MAX_DEPTH = 150
MAX_CHART_DEPTH = 20
MAX_RENDER_SECONDS = 300
# This counts Applications, HelmReleases and Flux Kustomizations. Each costs a run of Helm or Kustomize.
MAX_APPLICATIONS = 2000

TOO_LARGE = f"is larger than the limit of {MAX_BYTES // GIB} GiB"
TOO_DEEP = f"this is nested too deeply; the limit is {MAX_DEPTH} levels"
