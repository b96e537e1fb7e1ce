apiVersion: v2
name: plumbline
description: Keeps a fleet of Kubernetes clusters equal to a git repository
version: 0.1.0
appVersion: 0.1.0
