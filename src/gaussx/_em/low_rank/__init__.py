"""Mixtures of factor analyzers (Ghahramani and Hinton 1996)."""
