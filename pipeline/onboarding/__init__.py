"""Getting started: the demo, a config from one's own tables, and the doctor."""
