"""The ledger: a row for each call with an effect.

A call that starts is entered in the transaction that grants its claim, as `unknown`, and settled in the one that
records its outcome. So the ledger is true whatever becomes of the run. A call that is held back is entered with the
transcript's entry that says so.
"""
