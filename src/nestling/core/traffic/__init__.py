"""What a live model meets: captured requests, drift, and what to label next."""
