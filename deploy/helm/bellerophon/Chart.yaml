apiVersion: v2
name: bellerophon
description: Bellerophon's host daemon and provisioning server
type: application
version: 0.1.1
appVersion: "0.1.1"
