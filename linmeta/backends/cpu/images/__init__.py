"""The passes of a convolutional network, compiled."""
