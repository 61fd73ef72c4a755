"""One result a file: its statement, the experiment that checks it, and a negative control."""
