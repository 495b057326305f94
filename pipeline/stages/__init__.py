"""Each stage takes the config and earlier artifacts, and publishes one artifact or finds it there."""
