"""Other frameworks' models and finished builds as graphs. All of it is for a child process."""
