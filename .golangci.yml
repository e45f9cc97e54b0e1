version: "2"
run:
  build-tags: [integration, slow, faults]
  timeout: 15m
linters:
  default: standard
  enable: [errorlint, misspell, nolintlint, unconvert]
  settings:
    misspell:
      ignore-rules: [levle, netwrok] # the tests of "did you mean"
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
