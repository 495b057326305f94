"""The HTML report and the picture of an explanation. Both are plain markup, with no script."""
