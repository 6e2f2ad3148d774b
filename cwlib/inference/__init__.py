"""The models that ship, and what turns a photograph into their results."""
