"""YAML and overrides in, one validated and frozen `Config` out."""
