"""Real kubelets, kubeadm upgrades and traffic, in Docker."""
