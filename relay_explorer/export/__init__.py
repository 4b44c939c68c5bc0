"""Files for use elsewhere: standalone C, saved work, pages and figures."""
