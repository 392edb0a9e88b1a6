"""Mending what interrupted jobs leave in a CI checkout."""
