"""What is made of answers: scores, files and reports."""
