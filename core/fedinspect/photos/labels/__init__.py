"""Readers for what labelling tools export."""
