"""Past searches: how they are stored, recognised again, and turned into priors."""
