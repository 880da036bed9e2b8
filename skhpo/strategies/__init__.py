"""What to try next and what to give up on. No estimators and no I/O."""
