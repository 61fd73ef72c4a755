"""Arrays, arguments, threads, memory and errors: what every layer uses."""
