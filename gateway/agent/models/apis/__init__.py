"""The wire protocols. Each is a module with `PATH`, `encode` and `Decoder`."""
