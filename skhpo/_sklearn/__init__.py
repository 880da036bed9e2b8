"""What cross-validating a scikit-learn estimator takes."""
