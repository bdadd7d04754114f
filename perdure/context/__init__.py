"""What the model is shown: the system prompt, the view of the transcript, compaction and pins."""
