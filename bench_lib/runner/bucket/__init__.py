"""A local S3 bucket: rclone serves the files, and a proxy makes it as slow and faulty as S3."""
