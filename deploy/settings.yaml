version: 1
templates:
  base: {warm: 2}
