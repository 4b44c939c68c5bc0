"""Nodes, edits, history and tables, for any dialect. Nothing here imports TVM."""
