"""The work behind each activity. It knows the store, the models and the tools, and nothing of Temporal."""
