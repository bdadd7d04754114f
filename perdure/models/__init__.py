"""Model servers behind one neutral interface. Only `endpoint` imports `openai`, so readers of runs need not."""
