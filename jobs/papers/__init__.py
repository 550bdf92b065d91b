"""What `reproduce.py` and `patch_studies.py` measure. It all runs in the driver."""
