version: "2"

run:
  tests: true
  allow-parallel-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - copyloopvar
    - depguard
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
    depguard:
      # Imports go cmd, broker, api, the three services, replication, storage, format. See docs/architecture.md.
      # Each rule names what lies above or beside its packages. Tests may import what they need to start a broker.
      rules:
        broker:
          files: ["${config-path}/broker/**", "!$test"]
          deny:
            - pkg: github.com/millpond-log/millpond/cmd
            - pkg: github.com/millpond-log/millpond/client
            - pkg: github.com/millpond-log/millpond/stream
            - pkg: github.com/millpond-log/millpond/backup
            - pkg: github.com/millpond-log/millpond/internal/tools
        below-broker:
          files: ["${config-path}/internal/api/**", "${config-path}/internal/admit/**", "${config-path}/internal/security/**", "${config-path}/internal/cluster/**", "${config-path}/internal/coordinator/**", "${config-path}/partition/**", "${config-path}/replication/**", "${config-path}/internal/storage/**", "${config-path}/internal/format/**", "!$test"]
          deny:
            - pkg: github.com/millpond-log/millpond/cmd
            - pkg: github.com/millpond-log/millpond/broker
            - pkg: github.com/millpond-log/millpond/client
            - pkg: github.com/millpond-log/millpond/stream
            - pkg: github.com/millpond-log/millpond/backup
            - pkg: github.com/millpond-log/millpond/internal/tools
        below-api:
          files: ["${config-path}/internal/admit/**", "${config-path}/internal/security/**", "${config-path}/internal/cluster/**", "${config-path}/internal/coordinator/**", "${config-path}/partition/**", "${config-path}/replication/**", "${config-path}/internal/storage/**", "${config-path}/internal/format/**", "!$test"]
          deny:
            - pkg: github.com/millpond-log/millpond/internal/api
        # The services meet only through interfaces. They share the state packages below each other.
        partition-service:
          files: ["${config-path}/partition/**", "!$test"]
          deny:
            - pkg: github.com/millpond-log/millpond/internal/cluster$
            - pkg: github.com/millpond-log/millpond/internal/coordinator$
        coordinator-service:
          files: ["${config-path}/internal/coordinator/**", "!$test"]
          deny:
            - pkg: github.com/millpond-log/millpond/internal/cluster$
            - pkg: github.com/millpond-log/millpond/partition/served
        cluster-service:
          files: ["${config-path}/internal/cluster/**", "!$test"]
          deny:
            - pkg: github.com/millpond-log/millpond/internal/coordinator$
            - pkg: github.com/millpond-log/millpond/partition/served
        state-machines:
          list-mode: lax
          files: ["${config-path}/partition/*.go", "${config-path}/partition/compaction/**", "${config-path}/internal/coordinator/*/**", "${config-path}/internal/cluster/*/**", "${config-path}/replication/statemachine/**", "!$test"]
          allow: [github.com/millpond-log/millpond/replication/statemachine]
          deny:
            - pkg: github.com/millpond-log/millpond/replication
            - pkg: github.com/millpond-log/millpond/partition/served
            - pkg: github.com/millpond-log/millpond/internal/cluster$
            - pkg: github.com/millpond-log/millpond/internal/coordinator$
            - pkg: go.etcd.io/bbolt
            - pkg: google.golang.org/grpc
        below-services:
          files: ["${config-path}/replication/**", "${config-path}/internal/storage/**", "${config-path}/internal/format/**", "!$test"]
          deny:
            - pkg: github.com/millpond-log/millpond/partition
            - pkg: github.com/millpond-log/millpond/internal/cluster
            - pkg: github.com/millpond-log/millpond/internal/coordinator
            - pkg: github.com/millpond-log/millpond/internal/admit
            - pkg: github.com/millpond-log/millpond/internal/security
        below-replication:
          files: ["${config-path}/internal/storage/**", "${config-path}/internal/format/**", "${config-path}/internal/admit/**", "${config-path}/internal/security/**", "!$test"]
          deny:
            - pkg: github.com/millpond-log/millpond/replication
        format:
          files: ["${config-path}/internal/format/**", "!$test"]
          deny:
            - pkg: github.com/millpond-log/millpond/internal/storage
        # A program that imports these links no broker.
        libraries:
          files: ["${config-path}/client/**", "${config-path}/stream/**", "${config-path}/backup/**", "${config-path}/cmd/client/**", "!$test"]
          deny:
            - pkg: github.com/millpond-log/millpond/broker
            - pkg: github.com/millpond-log/millpond/partition
            - pkg: github.com/millpond-log/millpond/replication
            - pkg: github.com/millpond-log/millpond/internal/api
            - pkg: github.com/millpond-log/millpond/internal/coordinator
            - pkg: github.com/millpond-log/millpond/internal/cluster$
            - pkg: github.com/millpond-log/millpond/internal/cluster/metadata
        raft:
          files: ["$all", "!${config-path}/replication/internal/raftnode/**"]
          deny:
            - pkg: github.com/hashicorp/raft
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
