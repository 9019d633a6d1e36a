"""What a person is shown: a study's HTML page, and the demo's picture."""
