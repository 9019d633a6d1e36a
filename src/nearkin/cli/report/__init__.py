"""What a person is shown: a study as text and as an HTML page, and the demo's picture."""
