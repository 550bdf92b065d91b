"""Files by address, on a disk or on S3: their bytes, their pictures, and files of answers."""
