"""Reading and writing files on a disk or on S3: bytes, images, and files of answers."""
