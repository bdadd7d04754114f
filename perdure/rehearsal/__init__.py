"""What a rehearsal has noted, and the rules by which that is applied. The list and the worker both go by these."""
