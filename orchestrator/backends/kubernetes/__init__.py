"""The kubernetes backend: a pod and a claim for each conversation."""
