"""Rainbow, as Dopamine has it: C51, multi-step returns and prioritised replay."""
