"""What users hold: models, selections and labels, and the run folder that stores them."""
