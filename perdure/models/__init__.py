"""Model servers behind one neutral interface. Only `transport` imports `openai`, so readers of runs need not."""
