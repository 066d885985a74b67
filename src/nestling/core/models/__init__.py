"""What models are made from, and the documents that describe them."""
