"""Experience: collecting it, storing it, and summing it up for the records."""
