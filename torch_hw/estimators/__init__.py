"""The scikit-learn face of the learners and the search."""
