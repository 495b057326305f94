"""Retraining unattended: the feed's checks, drift, the gate, retention and the schedule."""
