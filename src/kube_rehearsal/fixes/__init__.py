"""Changes that answer findings, and how they get into the inputs."""
