apiVersion: v2
name: slipway
description: A Cluster API management plane that builds, upgrades, repairs and deletes Kubernetes clusters
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
keywords: [cluster-api, kubeadm, openstack]
