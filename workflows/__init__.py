"""Everything that Temporal replays. It imports only `perdure.protocol`, and keeps no mutable globals.

`agent_run`, `work`, `link` and `children` talk to Temporal. The other modules are pure rules over `RunState`.
Read docs/upgrades.md before you change which commands any of them leads to.
"""
