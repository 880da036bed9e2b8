"""Training and inference: plain `keras.fit` anywhere, and the fast trainer on TensorFlow."""
