"""Seeded random programs: what they are made of, how they are made and checked, and how a failure shrinks."""
