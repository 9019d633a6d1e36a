"""The scikit-learn interface. Everything is validated here, before any kernel runs."""
