"""Thiry's patch classifier: nearest neighbors among patches, with no pretrained model."""
