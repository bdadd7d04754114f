#!/bin/sh
# Creates the namespace and Perdure's search attributes on the cluster at TEMPORAL_ADDRESS. Safe to repeat.
set -eu
namespace=${TEMPORAL_NAMESPACE:-default}

# A server that has just started, or a namespace that has just been made, takes a moment to answer.
patiently() {
  for _ in $(seq 30); do
    "$@" && return
    sleep 1
  done
  return 1
}

patiently temporal operator cluster health
temporal operator namespace describe --namespace "$namespace" >/dev/null 2>&1 ||
  temporal operator namespace create --namespace "$namespace" --retention 2160h
for name in PerdureAgent PerdureStatus PerdureWaitingFor; do
  patiently temporal operator search-attribute create --namespace "$namespace" --name "$name" --type Keyword
done
