"""Learners, the Model and its file, and prediction."""
