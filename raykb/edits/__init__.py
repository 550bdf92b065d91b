"""What a person does to samples: select, relabel, remove, review and undo."""
