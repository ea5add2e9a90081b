"""A Simulator and datasets: producing its examples, trying it, and drawing an example again."""
