"""The classifiers that are trained on a frozen backbone's outputs, and the choice between them."""
