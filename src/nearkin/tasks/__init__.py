"""The other jobs of neighbours: anomalies, gaps, rare classes and recommendations."""
