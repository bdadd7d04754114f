#!/bin/sh
# Creates or updates Temporal's two databases. Safe to repeat.
set -eu
for pair in temporal:temporal temporal_visibility:visibility; do
  tool="temporal-sql-tool --plugin postgres12 --ep postgres -p 5432 -u perdure --db ${pair%:*}"
  $tool create
  $tool setup-schema -v 0.0
  $tool update-schema -d "/etc/temporal/schema/postgresql/v12/${pair#*:}/versioned"
done
