"""A model as a folder of C that builds with a C compiler and libm alone."""
