"""Hyperparameter search for scikit-learn and Keras."""
