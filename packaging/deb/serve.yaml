# The most that any sandbox of glassroom.service may do. See docs/policy.md in /usr/share/doc/glassroom.
version: 1
network:
  allow: []
