"""The machinery behind `skhpo.keras`: Keras calls that hold spaces, and `model.search`."""
