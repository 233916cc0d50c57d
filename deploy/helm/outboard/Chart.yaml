apiVersion: v2
name: outboard
description: Runs coding agents with the loop outside the sandbox, and each sandbox in a pod
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">= 1.29.0-0"
