"""Ports that call real engines. Each needs its engine installed, and imports it only when used."""
