"""One program for each competitor. It takes a file of cases, and prints each one's figures as JSON."""
