"""From neighbors to a label, a confidence and the evidence."""
