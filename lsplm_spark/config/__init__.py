"""The configuration. `[model]` and `[features]` are declared beside the code that they steer."""
