"""Objects and callers that use an API which a version on the way no longer serves."""
