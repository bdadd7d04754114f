"""Everything that Temporal replays. It imports only `perdure.protocol`, and keeps no mutable globals.

`rules/` holds pure functions of `RunState`, and the rest talks to Temporal. Read docs/operating/upgrades.md
before you change which commands any of it leads to.
"""
