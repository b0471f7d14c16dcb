"""The checks of `baton doctor`. `baton init` uses some of them."""
