"""Reading captured requests, and the images that they are compared with."""
