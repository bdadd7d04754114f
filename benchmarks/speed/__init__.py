"""Perdure beside other durable agent runners, on the same work and the same server settings."""
