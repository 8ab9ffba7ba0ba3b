"""What `rehearse init` writes."""
