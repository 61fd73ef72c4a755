"""Figures. Functions draw on the Axes they are given, and change no global matplotlib state."""
