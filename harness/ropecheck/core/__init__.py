"""Specs, scalings, profiles, contracts, arrays and errors: what every other package builds on."""
