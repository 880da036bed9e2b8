"""Past searches: how they are stored, and how one is recognised again."""
