"""What operators would make of their resources, and what they do about their budgets."""
