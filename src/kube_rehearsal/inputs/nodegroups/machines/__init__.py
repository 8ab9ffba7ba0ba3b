"""What a cloud's machine types offer to pods, and the labels of their nodes."""
