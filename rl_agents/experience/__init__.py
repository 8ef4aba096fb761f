"""Experience: collecting it, storing it, replaying it, and summing it up for the records."""
