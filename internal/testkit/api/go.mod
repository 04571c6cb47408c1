// A module of its own, so that users of Headroom need not resolve these tools.
module github.com/headroom-go/headroom/internal/testkit/api

go 1.25.0

tool golang.org/x/exp/cmd/apidiff

require golang.org/x/tools v0.49.0

require (
	golang.org/x/exp v0.0.0-20260209203927-2842357ff358 // indirect
	golang.org/x/mod v0.39.0 // indirect
	golang.org/x/sync v0.22.0 // indirect
)
