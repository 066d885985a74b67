"""One self-contained file for a device: RGB bytes in, calibrated probabilities and the decision out."""
