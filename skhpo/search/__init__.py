"""The one search loop, and what the front ends share around it."""
