"""The three interfaces that a run is made of: a space, an assigner and an updater."""
