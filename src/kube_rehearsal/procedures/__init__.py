"""What an operator or a provider does to upgrade a cluster."""
