"""The other jobs of neighbours: outliers, missing values, rare classes and recommendations."""
