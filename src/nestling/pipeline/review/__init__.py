"""What a person needs in order to decide on a model, and to mend its labels."""
