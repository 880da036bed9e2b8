"""What is special about each kind of model."""
