"""The timeline of the build's passes, the user's own passes, and C++ plugins."""
