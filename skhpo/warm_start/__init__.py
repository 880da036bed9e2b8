"""Turn past searches that resemble a new one into a prior for it."""
