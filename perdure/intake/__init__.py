"""A worker's part in what comes in: it takes stored deliveries, and makes runs and messages of them."""
