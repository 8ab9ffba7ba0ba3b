"""Node groups from Terraform: its source, its state and its plans."""
