apiVersion: example.com/v1
kind: Flock
metadata:
  name: geese
spec:
  replicas: 3
  image: busybox
