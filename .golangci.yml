version: "2"
run:
  build-tags: [integration]
  timeout: 15m
linters:
  default: standard
  enable: [errorlint, misspell, nolintlint, unconvert]
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
