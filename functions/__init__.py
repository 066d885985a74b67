"""Lambda handlers. Each turns an event into a call of `nestling.pipeline`."""
