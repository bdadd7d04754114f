"""The HTTP API and the console. They keep no state, and reach runs only through `Client`."""
