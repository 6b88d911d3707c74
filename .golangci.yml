version: "2"

run:
  tests: true
  allow-parallel-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - godox
    - misspell
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
  settings:
    errcheck:
      # Closing a file is not listed: that error can mean lost data.
      # Where it cannot, write `_ = f.Close()`, or defer the call.
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
        - (net.Conn).Close
        - (net.Listener).Close
        - (*google.golang.org/grpc.ClientConn).Close
    gocritic:
      disabled-checks:
        - ifElseChain
    govet:
      enable:
        - nilness
        - unusedwrite
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,*testing.B,testing.TB"
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: exported
          arguments: [disableStutteringCheck]
        - name: file-length-limit
          arguments:
            - max: 500
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-equal
        - name: unreachable-code
        - name: var-naming
        - name: waitgroup-by-value
  exclusions:
    generated: strict
    rules:
      # A deferred Close or RemoveAll is clean-up; code that depends on the result calls it directly.
      - linters: [errcheck]
        source: '^\s*defer .*\b(Close|Remove|RemoveAll)\('
      # Only what other modules can import must document every exported name.
      - linters: [revive]
        path: (^|/)internal/
        text: "^exported:"

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/millpond-log/millpond

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
