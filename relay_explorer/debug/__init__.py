"""Finding out what a model computes, and where that goes wrong."""
