"""Code that also runs on the login host, sent there as text: Python 3.9 and the standard library alone."""
