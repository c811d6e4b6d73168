"""The journal's events, the view that is made from them, and compression."""
