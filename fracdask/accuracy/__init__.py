"""Validation, assessment and areas."""
