"""Migrations of what earlier releases stored, and frozen networks that only score. Only their readers import them."""
