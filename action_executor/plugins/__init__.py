"""The built-in plug-ins. They run on the image's own Python, 3.8 or later, and not on the executor's."""
