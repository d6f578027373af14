"""What people and programs can do in the register. Inputs have types and words here; the rules are in the actions."""
