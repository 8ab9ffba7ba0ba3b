"""What both engines use: loading, the models of absent controllers, and what Kubernetes still owes."""
