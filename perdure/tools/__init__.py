"""What any tool is, and what each call passes: the gate, repairs, and the storing of its result."""
