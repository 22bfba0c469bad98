version: "2"

run:
  build-tags: [e2e, bench, chaos, release]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
  - bidichk
  - bodyclose
  - copyloopvar
  - depguard
  - durationcheck
  - errchkjson
  - errorlint
  - gocheckcompilerdirectives
  - gocritic
  - loggercheck
  - makezero
  - misspell
  - nilnesserr
  - nolintlint
  - reassign
  - unconvert
  - wastedassign
  settings:
    depguard:
      rules:
        inside-pods:
          files:
          - "**/cmd/postlude-agent/**"
          - "**/internal/agent/**"
          - "**/internal/wire/plan/**"
          - "**/notice/**"
          deny:
          - {pkg: k8s.io, desc: code that runs inside pods stays small and free of Kubernetes libraries}
          - {pkg: sigs.k8s.io, desc: code that runs inside pods stays small and free of Kubernetes libraries}
          - {pkg: postlude.dev/postlude/api, desc: the API types bring in Kubernetes libraries}
    gocritic:
      disabled-tags: [style, performance]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
