"""The local server behind `nestling console`: it renders what the stack's API answers."""
