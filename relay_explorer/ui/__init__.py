"""The screen. `screen.py` holds its state, `tabs/` fill its pane, and `static/` draws it."""
