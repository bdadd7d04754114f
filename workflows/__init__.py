"""Everything that Temporal replays. It imports only `perdure.protocol`, and keeps no mutable globals.

`ledger`, `moves`, `people`, `replies`, `standing` and `steps` are pure rules over `RunState`. The rest talk to
Temporal. Read docs/upgrades.md before you change which commands any of them leads to.
"""
