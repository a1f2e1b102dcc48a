apiVersion: v2
name: sandbox-orchestrator
description: A pod and a claim for each AI agent conversation
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
