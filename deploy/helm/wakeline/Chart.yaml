apiVersion: v2
name: wakeline
description: Publishes every change in Kubernetes and OpenStack on NATS, and runs small functions on those events
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.31.0-0"
