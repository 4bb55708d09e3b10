"""From records to actions and statuses. Nothing here does I/O or reads a clock.

`kinds` turns each workload into reservations. `node` serves all reservations on one node together: `ledger` divides
the room, `route` chooses how a replacement gets in, and `holders` turns that into writes. `planner` is the entry point.
"""
