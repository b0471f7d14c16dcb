"""Reaching the web for the web tools, under one rule about addresses."""
