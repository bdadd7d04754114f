"""The origin guard: what an agent reads cannot choose whom it pays or where data goes.

It looks for no attack in any text. It finds the targets of a call, and asks where each one came from.
"""
